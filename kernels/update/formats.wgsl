// The formats of the optimizer's arrays, as in formats.h.
#include "layouts.wgsl"
#include "quads.wgsl"

// The bytes of one element.
fn format_size(format: u32) -> u32 {
    let is_two = format == BF16 || format == FP16 || format == REMAINDER_16;
    return select(select(1u, 2u, is_two), 4u, format == FP32);
}

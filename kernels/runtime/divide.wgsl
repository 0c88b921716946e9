// WGSL's own division may be off in the last bits. A quotient of floats that is rounded to fp64 and
// then to fp32 is the correctly rounded one.
#include "fp64.wgsl"
#include "types.wgsl"

struct divide_parameters {
    count: int64,
    divisor: fp64,
    dtype: int64,
}

@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@group(1) @binding(0) var<uniform> parameters: divide_parameters;

@compute @workgroup_size(THREADS)
fn divide(at: invocation) {
    let index = group_index(at) * THREADS + at.thread;
    if index >= parameters.count.x {
        return;
    }
    let is_wide = parameters.dtype.x == FP64;
    let place = first_byte(0) / 4 + select(index, 2 * index, is_wide);
    var value = fp64_of_float(words[place]);
    if is_wide {
        value = fp64(words[place], words[place + 1]);
    }
    let quotient = fp64_divide(value, parameters.divisor);
    if is_wide {
        words[place] = quotient.x;
        words[place + 1] = quotient.y;
    } else {
        words[place] = fp64_to_float(quotient);
    }
}

// What a user's kernel has beside the prelude: see src/single/runtime/kernels/wgsl_writer.c.
#include "types.wgsl"

// Two slots in each.
@group(1) @binding(0) var<uniform> instep_slots: array<vec4u, 17>;

var<private> GROUP_INDEX: u32;
var<private> GROUP_COUNT: u32;
var<private> THREAD_INDEX: u32;

// These give the bits that their namesakes in types.h do, also where subnormals are flushed.

fn is_nan(value: f32) -> bool {
    return (bitcast<u32>(value) & 0x7fffffffu) > 0x7f800000u;
}

fn bf16_to_float(value: u32) -> f32 {
    return bitcast<f32>(value << 16);
}

fn float_to_bf16(value: f32) -> u32 {
    let bits = bitcast<u32>(value);
    return select((bits + 0x7fffu + ((bits >> 16) & 1)) >> 16, 0x7fc0u, is_nan(value));
}

fn fp16_to_float(value: u32) -> f32 {
    let size = value & 0x7fffu;
    let finite = select((size << 13) + (112u << 23), bitcast<u32>(f32(size) * 0x1p-24f), size < 0x400);
    let widened = select((size << 13) | 0x7f800000u, finite, size < 0x7c00);
    return bitcast<f32>(((value & 0x8000u) << 16) | widened);
}

fn float_to_fp16(value: f32) -> u32 {
    let size = bitcast<u32>(value) & 0x7fffffffu;
    let normal = (size - (112u << 23) + 0xfffu + ((size >> 13) & 1)) >> 13;
    let rounded = select(normal, u32(round(abs(value) * 0x1p24f)), size < (113u << 23));
    let sign_bit = (bitcast<u32>(value) >> 16) & 0x8000u;
    return select(sign_bit | min(rounded, 0x7c00u), 0x7e00u, is_nan(value));
}

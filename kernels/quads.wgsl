// Between the stored bits of four elements and their values, as in types.h. GPUs flush
// fp32's subnormals under Vulkan and Metal, so nothing here passes through one.
#include "types.wgsl"

const SIGN_BITS = vec4u(0x80000000u);
const INFINITY_BITS = vec4u(0x7f800000u);
const FP16_INFINITY_BITS = vec4u(0x7c00u);
const FP16_NAN_BITS = vec4u(0x7e00u);
const BF16_NAN_BITS = vec4u(0x7fc0u);
const FP16_LEAST_NORMAL = 0x1p-14f;
const FP16_REBIAS = 112u << 23; // From its exponent to an fp32's.

const LANES = vec4u(0, 1, 2, 3);

fn bits_of(values: vec4f) -> vec4u {
    return bitcast<vec4u>(values);
}

fn floats_of(bits: vec4u) -> vec4f {
    return bitcast<vec4f>(bits);
}

// These compare as the sizes do, and a NaN is above infinity.
fn size_bits(values: vec4f) -> vec4u {
    return bits_of(values) & ~SIGN_BITS;
}

fn are_nan(values: vec4f) -> vec4<bool> {
    return size_bits(values) > INFINITY_BITS;
}

// From the first `size` words of a quad as it lies in memory, to an element in each lane.
fn unpack_quad(size: u32, words: vec4u) -> vec4u {
    if size == 2 {
        return (words.xxyy >> vec4u(0, 16, 0, 16)) & vec4u(0xffffu);
    }
    return select((words.xxxx >> (8 * LANES)) & vec4u(0xffu), words, size == 4);
}

fn pack_quad(size: u32, bits: vec4u) -> vec4u {
    if size == 2 {
        return vec4u(bits.xz | (bits.yw << vec2u(16)), 0, 0);
    }
    return select(vec4u(bits.x | (bits.y << 8) | (bits.z << 16) | (bits.w << 24)), bits, size == 4);
}

// `moved` is an fp16's exponent and significand, where an fp32 has them.
fn widen_fp16(sign_bits: vec4u, moved: vec4u) -> vec4f {
    let subnormal = bits_of(vec4f(moved) * 0x1p-37f);
    let finite = select(moved + FP16_REBIAS, subnormal, moved < vec4u(1u << 23));
    let is_finite = moved < (FP16_INFINITY_BITS << vec4u(13));
    return floats_of(sign_bits | select(moved | INFINITY_BITS, finite, is_finite));
}

// These two take FP32, BF16 or FP16, and round to nearest.

fn decode_floats(format: u32, bits: vec4u) -> vec4f {
    if format == FP16 {
        return widen_fp16((bits << vec4u(16)) & SIGN_BITS, (bits & vec4u(0x7fffu)) << vec4u(13));
    }
    return floats_of(select(bits, bits << vec4u(16), format == BF16));
}

fn encode_floats(format: u32, values: vec4f) -> vec4u {
    let bits = bits_of(values);
    if format == BF16 {
        let rounded = (bits + 0x7fffu + ((bits >> vec4u(16)) & vec4u(1))) >> vec4u(16);
        return select(rounded, BF16_NAN_BITS, are_nan(values));
    }
    if format == FP16 {
        let size = size_bits(values);
        let normal = (size - FP16_REBIAS + 0xfffu + ((size >> vec4u(13)) & vec4u(1))) >> vec4u(13);
        let subnormal = vec4u(round(abs(values) * 0x1p24f));
        let rounded = select(normal, subnormal, abs(values) < vec4f(FP16_LEAST_NORMAL));
        let held = ((bits & SIGN_BITS) >> vec4u(16)) | min(rounded, FP16_INFINITY_BITS);
        return select(held, FP16_NAN_BITS, are_nan(values));
    }
    return bits;
}

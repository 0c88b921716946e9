// Four master weights, held as bf16 or fp16 weights and remainders: see master.h.
#include "update/formats.wgsl"

struct split_masters {
    weights: vec4u,
    remainders: vec4u,
}

// An extended value is a bf16 or an fp16 with 16 more bits of significand.

fn extended_infinity(format: u32) -> vec4u {
    return select(FP16_INFINITY_BITS << vec4u(16), INFINITY_BITS, format == BF16);
}

fn extend(format: u32, values: vec4f) -> vec4u {
    if format == BF16 {
        return select(bits_of(values), BF16_NAN_BITS << vec4u(16), are_nan(values));
    }
    let subnormal = vec4u(round(abs(values) * 0x1p37f));
    let is_small = abs(values) < vec4f(FP16_LEAST_NORMAL);
    let moved = select(size_bits(values) - FP16_REBIAS, subnormal, is_small);
    let size = min(moved, FP16_INFINITY_BITS << vec4u(13)) << vec4u(3);
    let extended = (bits_of(values) & SIGN_BITS) | size;
    return select(extended, FP16_NAN_BITS << vec4u(16), are_nan(values));
}

fn extended_values(format: u32, bits: vec4u) -> vec4f {
    if format == BF16 {
        return floats_of(bits);
    }
    return widen_fp16(bits & SIGN_BITS, (bits & ~SIGN_BITS) >> vec4u(3));
}

fn master_split(format: u32, remainder: u32, masters: vec4f, noise: vec4u) -> split_masters {
    if remainder == FP32 {
        let weights = encode_floats(FP16, masters);
        let is_finite = (weights & vec4u(0x7fffu)) < FP16_INFINITY_BITS;
        let differences = bits_of(masters - decode_floats(FP16, weights));
        return split_masters(weights, select(vec4u(), differences, is_finite));
    }
    var bits = extend(format, masters);
    if remainder == ABSENT {
        return split_masters((bits + (noise >> vec4u(16))) >> vec4u(16), vec4u());
    }
    var distances = bits & vec4u(0xffffu);
    if remainder == REMAINDER_8 {
        bits += noise >> vec4u(24);
        distances = (bits >> vec4u(8)) & vec4u(0xffu);
    }
    return split_masters((bits + 0x8000u) >> vec4u(16), distances);
}

fn master_join(format: u32, remainder: u32, held: split_masters) -> vec4f {
    if remainder == FP32 {
        let weights = decode_floats(FP16, held.weights);
        let differences = floats_of(held.remainders);
        let most = max(abs(weights) * 0x1p-11f, vec4f(0x1p-25f));
        let sizes = size_bits(differences);
        let counts = (sizes != vec4u()) & (sizes <= bits_of(most));
        return select(weights, weights + differences, counts);
    }
    let bits = held.weights << vec4u(16);
    let at_top = held.remainders << vec4u(select(16u, 24u, remainder == REMAINDER_8));
    let distances = bitcast<vec4u>(bitcast<vec4i>(at_top) >> vec4u(16));
    // Below zero or above infinity.
    let wraps = (bits & ~SIGN_BITS) + distances > extended_infinity(format);
    return extended_values(format, select(bits + distances, bits, wraps));
}

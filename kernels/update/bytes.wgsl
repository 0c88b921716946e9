// Four elements of state in 8 bits, which share a base: see bytes.h.
#include "update/formats.wgsl"

fn is_bytes(format: u32) -> bool {
    return format == SIGNED_BYTES || format == UNSIGNED_BYTES;
}

// The bits of the sizes. An infinity or a NaN counts as a large one.
fn bytes_sizes(format: u32, values: vec4f) -> vec4u {
    let large = select(0x1p126f, 0x1p60f, format == SIGNED_BYTES);
    return min(size_bits(values), bits_of(vec4f(large)));
}

fn bytes_bases(format: u32, largest_sizes: vec4u) -> vec4u {
    let exponents = (largest_sizes + (2u << BYTES_LOST_BITS)) >> vec4u(23);
    let span = select(15u, 7u, format == SIGNED_BYTES);
    return max(exponents, vec4u(span + 1)) - span;
}

fn bytes_encode(format: u32, base: u32, values: vec4f, noise: vec4u) -> vec4u {
    let sizes = bytes_sizes(format, values);
    let base_bits = vec4u(base << 23);
    let above = bits_of(floats_of(sizes) + floats_of(base_bits)) - base_bits;
    let codes = (above + (noise >> vec4u(32 - BYTES_LOST_BITS))) >> vec4u(BYTES_LOST_BITS);
    if format == SIGNED_BYTES {
        return codes | ((bits_of(values) & SIGN_BITS) >> vec4u(24));
    }
    return max(codes, min(sizes, vec4u(1))); // Only 0 is stored as 0.
}

fn bytes_decode(format: u32, base: u32, codes: vec4u) -> vec4f {
    let sign_bit = vec4u(select(0u, 0x80u, format == SIGNED_BYTES));
    let base_bits = vec4u(base << 23);
    let sums = base_bits + ((codes & ~sign_bit) << vec4u(BYTES_LOST_BITS));
    let sizes = floats_of(sums) - floats_of(base_bits);
    return floats_of(bits_of(sizes) | ((codes & sign_bit) << vec4u(24)));
}

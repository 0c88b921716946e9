// Adds a block's sum of squares to exact bins: see norm.h. The kernel has `bins`, in which each u64
// is two atomic words, the low one first.
#include "update/formats.wgsl"

fn add_as_neighbours(values: vec4f) -> f32 {
    return (values.x + values.y) + (values.z + values.w);
}

// Whoever makes the low word wrap carries. Nobody reads the sum before the launch has ended.
fn add_to_bin(word: u32, amount: u32) {
    if amount != 0 && atomicAdd(&bins[word], amount) > ~amount {
        atomicAdd(&bins[word + 1], 1u);
    }
}

// Deposits `squares` times 2^doublings in the bins that start at `first_word`. Returns whether it
// is finite.
fn deposit(first_word: u32, squares: f32, doublings: u32) -> bool {
    let size = size_bits(vec4f(squares)).x;
    if size >= INFINITY_BITS.x {
        add_to_bin(first_word + 2 * select(BIN_NAN, BIN_INFINITE, size == INFINITY_BITS.x), 1);
        return false;
    }
    // A subnormal has the least exponent, and no leading 1.
    let exponent = max(size >> 23, 1) + doublings;
    let significand = (size & 0x7fffffu) | (min(size >> 23, 1) << 23);
    add_to_bin(first_word + 2 * (exponent / BIN_SPAN), significand << (exponent % BIN_SPAN));
    return true;
}

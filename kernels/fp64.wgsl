// IEEE 754 doubles, which core WGSL lacks, in 32-bit integers. Every result is rounded to nearest,
// ties to even, with subnormals, infinities and signed zeros. A NaN passes on as it does on x86-64.
//
// Shader compilers inline every call, so each one of the arithmetic costs compile time.
#include "int64.wgsl"

alias fp64 = int64; // Its bits.

const SIGN_BIT = 0x80000000u; // Of the high word, as are the next two.
const EXPONENT_BITS = 0x7ff00000u;
const QUIET_BIT = 0x80000u;
const EXPONENT_BIAS = 1023;

const FP64_ZERO = fp64(0, 0);
const FP64_ONE = fp64(0, 0x3ff00000);
const FP64_INFINITY = fp64(0, EXPONENT_BITS);
const FP64_NAN = fp64(0, EXPONENT_BITS | QUIET_BIT);
const FP64_INVALID = fp64(0, SIGN_BIT | EXPONENT_BITS | QUIET_BIT); // What 0 / 0 gives.

// ---- Signs, kinds and order

fn fp64_sign(a: fp64) -> u32 {
    return a.y & SIGN_BIT;
}

fn fp64_size(a: fp64) -> fp64 {
    return fp64(a.x, a.y & ~SIGN_BIT);
}

fn fp64_negate(a: fp64) -> fp64 {
    return fp64(a.x, a.y ^ SIGN_BIT);
}

fn fp64_is_zero(a: fp64) -> bool {
    return int64_is_zero(fp64_size(a));
}

fn fp64_is_finite(a: fp64) -> bool {
    return (a.y & EXPONENT_BITS) != EXPONENT_BITS;
}

fn fp64_is_nan(a: fp64) -> bool {
    return (fp64_size(a).y | u32(a.x != 0)) > EXPONENT_BITS;
}

// An integer that orders as the number does, and is the same for both zeros.
fn rank_of(a: fp64) -> int64 {
    let middle = int64(0, SIGN_BIT);
    return select(a | middle, int64_subtract(middle, fp64_size(a)), fp64_sign(a) != 0);
}

fn fp64_at_most(a: fp64, b: fp64) -> bool {
    return !fp64_is_nan(a) & !fp64_is_nan(b) & !int64_less(rank_of(b), rank_of(a));
}

fn fp64_less(a: fp64, b: fp64) -> bool {
    return fp64_at_most(a, b) & any(rank_of(a) != rank_of(b));
}

fn fp64_equal(a: fp64, b: fp64) -> bool {
    return !fp64_is_nan(a) & all(rank_of(a) == rank_of(b));
}

// ---- Taking apart and putting together

// The size digits * 2^exponent.
struct unpacked {
    digits: int64,
    exponent: i32,
}

// Of a finite number: the power of two at or below its size. For a subnormal it is -1023.
fn fp64_exponent(a: fp64) -> i32 {
    return i32((a.y & EXPONENT_BITS) >> 20) - EXPONENT_BIAS;
}

fn unpack(a: fp64) -> unpacked {
    let is_normal = (a.y & EXPONENT_BITS) != 0;
    return unpacked(int64(a.x, (a.y & 0xfffff) | (u32(is_normal) << 20)),
                    max(fp64_exponent(a), 1 - EXPONENT_BIAS) - 52);
}

// The same size, with its leading digit at bit `top`, which is not below where it was.
fn normalize_at(top: u32, size: unpacked) -> unpacked {
    let places = int64_leading_zeros(size.digits) - (63 - top);
    return unpacked(int64_shift_left(size.digits, places), size.exponent - i32(places));
}

// The lowest bit then tells whether anything was lost, which is all that rounding needs to know.
fn shift_right_sticky(digits: int64, places: i32) -> int64 {
    let within = u32(min(places, 63));
    let kept = int64_shift_right(digits, within);
    return kept | int64_of(u32(any(int64_shift_left(kept, within) != digits)));
}

// Rounds to a format with so many bits of fraction and that bias, and returns the size's bits. If
// the digits are not exact, they have two more than the format does, and the lowest is sticky.
fn round_to(fraction_bits: u32, bias: i32, size: unpacked) -> int64 {
    let exact = normalize_at(63, size);
    let biased = min(exact.exponent + 63 + bias, 2 * bias + 1);
    let kept = shift_right_sticky(exact.digits, 61 - i32(fraction_bits) + max(1 - biased, 0));
    let nearest = int64_shift_right(int64_add(kept, int64_of(1 + ((kept.x >> 2) & 1))), 2);
    // The leading digit adds one to the exponent, and so does a carry out of the fraction.
    let exponent = int64_shift_left(int64_of(u32(max(biased - 1, 0))), fraction_bits);
    let infinity = int64_shift_left(int64_of(u32(2 * bias + 1)), fraction_bits);
    let bits = select(int64_add(exponent, nearest), infinity, biased > 2 * bias);
    return select(bits, int64(), int64_is_zero(size.digits));
}

fn pack(sign_bit: u32, size: unpacked) -> fp64 {
    return round_to(52, EXPONENT_BIAS, size) | fp64(0, sign_bit);
}

fn unless_nan(a: fp64, b: fp64, result: fp64) -> fp64 {
    let passed_on = select(b, a, fp64_is_nan(a));
    return select(result, passed_on | FP64_NAN, fp64_is_nan(passed_on));
}

// ---- Conversions

fn fp64_of_bool(truth: bool) -> fp64 {
    return select(FP64_ZERO, FP64_ONE, truth);
}

// Of an unsigned integer.
fn fp64_of_int64(whole: int64) -> fp64 {
    return pack(0, unpacked(whole, 0));
}

// Nothing needs rounding, which makes this much shorter.
fn fp64_of_u32(whole: u32) -> fp64 {
    let zeros = countLeadingZeros(whole);
    let digits = whole << (zeros & 31);
    let bits = fp64(digits << 21, (digits >> 11) + ((u32(EXPONENT_BIAS) + 30 - zeros) << 20));
    return select(bits, FP64_ZERO, whole == 0);
}

fn fp64_of_i32(whole: i32) -> fp64 {
    return fp64_of_u32(u32(abs(whole))) | fp64(0, u32(whole) & SIGN_BIT);
}

// The whole part of a size below 2^64.
fn fp64_to_int64(a: fp64) -> int64 {
    let digits = int64_shift_left(unpack(a).digits, 11);
    return select(int64_shift_right(digits, u32(63 - fp64_exponent(a))), int64(),
                  fp64_exponent(a) < 0);
}

// Floats come and go as their bits, since a device may flush an f32 that is subnormal.
fn fp64_of_float(bits: u32) -> fp64 {
    let biased = i32((bits >> 23) & 0xff);
    let fraction = bits & 0x7fffff;
    let size = unpacked(int64_of(fraction | (u32(biased > 0) << 23)), max(biased, 1) - 150);
    let beyond = int64_shift_left(int64_of(fraction), 29) |
                 select(FP64_NAN, FP64_INFINITY, fraction == 0);
    return select(pack(0, size), beyond, biased == 0xff) | fp64(0, bits & SIGN_BIT);
}

fn fp64_to_float(a: fp64) -> u32 {
    let nan = 0x7fc00000 | (int64_shift_right(a, 29).x & 0x7fffff);
    return fp64_sign(a) | select(round_to(23, 127, unpack(a)).x, nan, fp64_is_nan(a));
}

// For an exponent that a normal number can have.
fn fp64_two_to_the(exponent: i32) -> fp64 {
    return fp64(0, u32(exponent + EXPONENT_BIAS) << 20);
}

fn fp64_truncate(a: fp64) -> fp64 {
    let whole_bits = int64_shift_left(~int64(), u32(clamp(52 - fp64_exponent(a), 0, 52)));
    return a & select(whole_bits, int64(0, SIGN_BIT), fp64_exponent(a) < 0);
}

// ---- Arithmetic

fn fp64_add(a: fp64, b: fp64) -> fp64 {
    let is_a_less = int64_less(fp64_size(a), fp64_size(b));
    let greater = select(a, b, is_a_less);
    let lesser = select(b, a, is_a_less);
    let high = unpack(greater);
    let low = unpack(lesser);
    // Ten more digits below leave one above, for the carry.
    let first = int64_shift_left(high.digits, 10);
    let second = shift_right_sticky(int64_shift_left(low.digits, 10), high.exponent - low.exponent);
    let differ = fp64_sign(a) != fp64_sign(b);
    let digits = select(int64_add(first, second), int64_subtract(first, second), differ);
    let sign_bit = select(fp64_sign(greater), 0u, differ & int64_is_zero(digits));
    let sum = pack(sign_bit, unpacked(digits, high.exponent - 10));
    let beyond = select(greater, FP64_INVALID, differ & !fp64_is_finite(lesser));
    return unless_nan(a, b, select(beyond, sum, fp64_is_finite(greater)));
}

// What to add, so as to subtract b.
fn fp64_opposite(b: fp64) -> fp64 {
    return select(fp64_negate(b), b, fp64_is_nan(b));
}

fn fp64_subtract(a: fp64, b: fp64) -> fp64 {
    return fp64_add(a, fp64_opposite(b));
}

// The upper half of a product, with a sticky bit for the lower. Both factors are below 2^63.
fn upper_product(a: int64, b: int64) -> int64 {
    let low = int64_product(a.x, b.x);
    let across = int64_add(int64_product(a.x, b.y), int64_product(a.y, b.x));
    let middle = int64_add(across, int64_of(low.y));
    let upper = int64_add(int64_product(a.y, b.y), int64_of(middle.y));
    return upper | int64_of(u32((low.x | middle.x) != 0));
}

fn fp64_multiply(a: fp64, b: fp64) -> fp64 {
    let left = normalize_at(62, unpack(a));
    let right = normalize_at(62, unpack(b));
    let sign_bit = fp64_sign(a ^ b);
    let digits = upper_product(left.digits, right.digits);
    let product = pack(sign_bit, unpacked(digits, left.exponent + right.exponent + 64));
    let beyond = select(FP64_INFINITY | fp64(0, sign_bit), FP64_INVALID, int64_is_zero(digits));
    return unless_nan(a, b, select(beyond, product, fp64_is_finite(a) & fp64_is_finite(b)));
}

// Quotients and roots are found a few digits at a time, as by hand. Floats only guess the next
// digits, which may be negative. The remainder is exact, so the next guess makes up for any error
// that WGSL allows them, and the last leaves the result less than 1 away.
struct estimate {
    digits: int64,
    remainder: int64, // Signed.
}

fn roughly(whole: int64) -> f32 {
    return f32(bitcast<i32>(whole.y)) * 0x1p32 + f32(whole.x);
}

fn guess_digits(remainder: int64, divisor: f32, places: u32) -> int64 {
    return int64_of_signed(i32(round(roughly(remainder) * f32(1u << places) / divisor)));
}

// Twice the true result's whole part, with a sticky bit for the rest.
fn settle(last: estimate) -> int64 {
    let below = int64_subtract(last.digits, int64_of(last.remainder.y >> 31));
    return int64_shift_left(below, 1) | int64_of(u32(!int64_is_zero(last.remainder)));
}

fn refine_quotient(known: estimate, divisor: int64) -> estimate {
    let more = guess_digits(known.remainder, roughly(divisor), 18);
    return estimate(
        int64_add(int64_shift_left(known.digits, 18), more),
        int64_subtract(int64_shift_left(known.remainder, 18), int64_multiply(more, divisor)));
}

fn fp64_divide(a: fp64, b: fp64) -> fp64 {
    let over = normalize_at(52, unpack(a));
    let under = normalize_at(52, unpack(b));
    let divisor = under.digits | int64(0, 1u << 20); // The same, but never 0.
    let first = refine_quotient(estimate(int64(), over.digits), divisor);
    let digits = settle(refine_quotient(refine_quotient(first, divisor), divisor));
    let sign_bit = fp64_sign(a ^ b);
    var result = pack(sign_bit, unpacked(digits, over.exponent - under.exponent - 55));
    result = select(fp64(0, sign_bit), result, fp64_is_finite(b));
    let is_infinite = !fp64_is_finite(a) | fp64_is_zero(b);
    result = select(result, FP64_INFINITY | fp64(0, sign_bit), is_infinite);
    let is_invalid = (fp64_is_zero(a) & fp64_is_zero(b)) | !(fp64_is_finite(a) | fp64_is_finite(b));
    return unless_nan(a, b, select(result, FP64_INVALID, is_invalid));
}

fn refine_root(known: estimate) -> estimate {
    let more = guess_digits(known.remainder, 2 * roughly(known.digits), 14);
    let digits = int64_add(int64_shift_left(known.digits, 14), more);
    // The difference of two squares.
    let growth = int64_multiply(more, int64_add(digits, int64_shift_left(known.digits, 14)));
    return estimate(digits, int64_subtract(int64_shift_left(known.remainder, 28), growth));
}

fn fp64_square_root(a: fp64) -> fp64 {
    let size = normalize_at(52, unpack(a));
    let square = int64_shift_left(size.digits | int64(0, 1u << 20), u32(size.exponent & 1));
    let guess = u32(sqrt(roughly(square)));
    let first = estimate(int64_of(guess), int64_subtract(square, int64_product(guess, guess)));
    let digits = settle(refine_root(refine_root(first)));
    let root = select(pack(0, unpacked(digits, (size.exponent >> 1) - 29)), a, !fp64_is_finite(a));
    let unless_zero = select(root, FP64_INVALID, fp64_sign(a) != 0);
    return unless_nan(a, a, select(unless_zero, a, fp64_is_zero(a)));
}

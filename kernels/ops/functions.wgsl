// The functions of an f32, to a few units in the last place. WGSL promises far less of its own: log
// and sin have only an absolute bound, tanh may overflow, and no infinity or NaN need come out
// right. Here a NaN is passed on only where it says so.
#include "int64.wgsl"

// ---- Bits

const FLOAT_SIGN = 0x80000000u;
const FLOAT_INFINITY = 0x7f800000u;

// WGSL refuses a constant that is not finite, but not a function's result.
fn float_of(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn infinity() -> f32 {
    return float_of(FLOAT_INFINITY);
}

fn not_a_number() -> f32 {
    return float_of(0x7fc00000u);
}

fn sign_of(x: f32) -> u32 {
    return bitcast<u32>(x) & FLOAT_SIGN;
}

// These compare as the sizes do, and a NaN is above infinity.
fn size_of(x: f32) -> u32 {
    return bitcast<u32>(x) & ~FLOAT_SIGN;
}

fn with_sign(sign_bit: u32, x: f32) -> f32 {
    return float_of(sign_bit | size_of(x));
}

fn is_nan(x: f32) -> bool {
    return size_of(x) > FLOAT_INFINITY;
}

fn is_finite(x: f32) -> bool {
    return size_of(x) < FLOAT_INFINITY;
}

fn passing_nan(argument: f32, result: f32) -> f32 {
    return select(result, argument, is_nan(argument));
}

// A compiler may regroup sums and products, but not through this, as it cannot know of the 0.
fn settled(x: f32) -> f32 {
    return float_of(bitcast<u32>(x) ^ (first_byte(0) >> 31));
}

// The leading 12 digits, so that the product of two is exact.
fn upper_half(x: f32) -> f32 {
    return float_of(bitcast<u32>(x) & 0xfffff000u);
}

fn two_to_the(exponent: i32) -> f32 {
    return float_of(u32(exponent + 127) << 23);
}

// ---- Quotients and roots, which pass a NaN on

// A GPU multiplies by the reciprocal, which it flushes to 0 beyond 2^126.
fn divide(a: f32, b: f32) -> f32 {
    let shrink = select(1.0, 0.25, abs(b) > 0x1p125f);
    return settled(a * shrink) / settled(b * shrink);
}

fn square_root(x: f32) -> f32 {
    return select(sqrt(x), not_a_number(), x < 0);
}

// ---- Exponentials

// ln 2 in two parts. The first is short, so that its multiples are exact.
const LN2_HIGH = 0x1.62ep-1f;
const LN2_LOW = 3.19461849e-5f;

// e^x is (1 + excess) 2^doublings.
struct exponential_parts {
    excess: f32,
    doublings: i32,
}

// For x = high + low, within 120 of 0.
fn take_exponential_apart(high: f32, low: f32) -> exponential_parts {
    let doublings = round((high + low) * 1.44269504);
    let r = settled(high - doublings * LN2_HIGH) + settled(low - doublings * LN2_LOW);
    let tail = 1 / 24.0 + r * (1 / 120.0 + r * (1 / 720.0 + r * (1 / 5040.0)));
    return exponential_parts(settled(r + r * r * (0.5 + r * (1 / 6.0 + r * tail))), i32(doublings));
}

fn exponential_of_sum(high: f32, low: f32) -> f32 {
    let is_far = abs(high) > 110;
    let parts = take_exponential_apart(clamp(high, -110, 110), select(low, 0.0, is_far));
    let half = parts.doublings / 2;
    return settled((1 + parts.excess) * two_to_the(half)) * two_to_the(parts.doublings - half);
}

// It passes a NaN on.
fn exponential(x: f32) -> f32 {
    return passing_nan(x, exponential_of_sum(x, 0));
}

fn exponential_less_one(x: f32) -> f32 {
    let parts = take_exponential_apart(clamp(x, -20, 20), 0);
    let scale = two_to_the(parts.doublings);
    let near = settled(scale - 1) + scale * parts.excess;
    return with_sign(sign_of(x), select(near, exponential_of_sum(x, 0), x > 20));
}

fn hyperbolic_tangent(x: f32) -> f32 {
    let below = exponential_less_one(-2 * abs(x));
    return with_sign(sign_of(x), select(below / (below + 2), 1.0, abs(x) > 9.1));
}

// ---- Logarithms and powers

// log((1 + s) / (1 - s)) - 2 s, for an s within 0.18 of 0.
fn logarithm_tail(s: f32) -> f32 {
    let q = s * s;
    return s * q * (2 / 3.0 + q * (2 / 5.0 + q * (2 / 7.0 + q * (2 / 9.0 + q * (2 / 11.0)))));
}

// Of a finite size that is not 0, in two parts: an upper_half, and the rest to some 30 digits.
fn logarithm_parts(size: u32) -> vec2f {
    let is_subnormal = size < 0x800000;
    let bits = select(size, size_of(f32(size)), is_subnormal);
    // The size is m 2^exponent, and m is between the roots of 1/2 and of 2.
    let exponent = i32(bits - 0x3f3504f3u) >> 23;
    let m = float_of(bits - (u32(exponent) << 23));
    let doublings = f32(exponent - select(0, 149, is_subnormal));

    let above = settled(m - 1);
    let below = upper_half(m + 1);
    let below_low = m - settled(below - 1);
    let s = above / (m + 1);
    let s_high = upper_half(s);
    let s_low = (settled(above - s_high * below) - s_high * settled(below_low)) / (m + 1);

    let rest = settled(2 * s_low + logarithm_tail(s_high + s_low) + doublings * LN2_LOW);
    let high = upper_half(doublings * LN2_HIGH + 2 * s_high + rest);
    return vec2f(high, settled(settled(settled(doublings * LN2_HIGH - high) + 2 * s_high) + rest));
}

// It passes a NaN on.
fn logarithm(x: f32) -> f32 {
    let parts = logarithm_parts(size_of(x));
    let positive = select(x, parts.x + parts.y, is_finite(x));
    return select(select(positive, not_a_number(), sign_of(x) != 0), -infinity(), size_of(x) == 0);
}

fn logarithm_of_one_plus(x: f32) -> f32 {
    let s = x / (2 + x);
    return select(logarithm(1 + x), x - x * s + logarithm_tail(s), x > -0.29 && x < 0.41);
}

// Its special cases are those of C's pow().
fn power(base: f32, exponent: f32) -> f32 {
    let size = size_of(base);
    let parts = logarithm_parts(size);
    // Beyond this, any power is 0 or infinite, unless the base is 1 or -1.
    let held = clamp(exponent, -0x1p32f, 0x1p32f);
    let high = upper_half(held);
    let low = settled(held - high) * parts.x + held * parts.y;
    var result = exponential_of_sum(settled(high * parts.x), low);
    if size == 0 || size == FLOAT_INFINITY {
        result = select(0.0, infinity(), (size == 0) == (exponent < 0));
    } else if sign_of(base) != 0 && trunc(held) != held {
        result = not_a_number();
    }
    let is_odd = fract(held / 2) == 0.5;
    result = with_sign(sign_of(base) * u32(is_odd), result);
    result = passing_nan(base, passing_nan(exponent, result));
    return select(result, 1.0, size_of(exponent) == 0 || bitcast<u32>(base) == 0x3f800000);
}

// ---- Angles

// The bits of 2 / pi, after 32 zeros: the 96 from that place on.
fn bits_of_two_over_pi(place: u32) -> vec3u {
    const FIRST = vec4u(0, 0xa2f9836e, 0x4e441529, 0xfc2757d1);
    const LAST = vec4u(0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab);
    var words = select(FIRST, vec4u(FIRST.yzw, LAST.x), place >= 32);
    words = select(words, vec4u(FIRST.zw, LAST.xy), place >= 64);
    words = select(select(words, vec4u(FIRST.w, LAST.xyz), place >= 96), LAST, place >= 128);
    return (words.xyz << vec3u(place % 32)) | ((words.yzw >> vec3u(1)) >> vec3u(31 - place % 32));
}

// The sine and the cosine. Quarter turns are taken off in integers, which is exact for any size.
fn sine_and_cosine(x: f32) -> vec2f {
    let size = size_of(x);
    let digits = (size & 0x7fffff) | 0x800000;
    // Earlier bits give whole turns. The product has 2 bits before the point, and 62 after.
    let bits = bits_of_two_over_pi(max(size >> 23, 120) - 120);
    let lower = int64_add(int64_product(digits, bits.y), int64_of(int64_product(digits, bits.z).y));
    let turns = lower + int64(0, digits * bits.x);
    let left = int64_shift_left(turns, 2);
    let is_short = left.y >= FLOAT_SIGN;
    let apart = select(left, int64_subtract(int64(), left), is_short);
    let reduced = (f32(apart.y) + f32(apart.x) * 0x1p-32f) * (1.5707963267948966 * 0x1p-32);

    let is_small = abs(x) < 0.78;
    let quarters = select((turns.y >> 30) + u32(is_short), 0u, is_small);
    let r = select(select(reduced, -reduced, is_short), abs(x), is_small);
    let q = r * r;
    let sine = r + r * q * (-1 / 6.0 + q * (1 / 120.0 + q * (-1 / 5040.0 + q * (1 / 362880.0))));
    let cosine = 1 + q * (-0.5 + q * (1 / 24.0 + q * (-1 / 720.0 + q * (1 / 40320.0))));
    var both = select(vec2f(sine, cosine), vec2f(cosine, -sine), (quarters & 1) != 0);
    both = select(both, -both, (quarters & 2) != 0);
    both.x = float_of(bitcast<u32>(both.x) ^ sign_of(x));
    return select(vec2f(not_a_number()), both, is_finite(x));
}

// ---- The normal distribution

// 1 - erf(x), for x >= 0. The polynomial is a least-squares fit, good to 2e-7 of its value.
fn error_complement(x: f32) -> f32 {
    let t = 2 / (2 + min(x, 11));
    let u = t - 0.5;
    var sum = -0.10332672 + u * (0.0960582594 + u * (0.0498963228 - u * 0.0623612259));
    sum = 0.558940857 + u * (0.145759861 + u * (-0.171924321 + u * sum));
    return t * (0.510791363 + u * (0.687160712 + u * sum)) * exponential_of_sum(-x * x, 0);
}

fn error_function(x: f32) -> f32 {
    let q = x * x;
    let tail = -1 / 42.0 + q * (1 / 216.0 + q * (-1 / 1320.0 + q * (1 / 9360.0 - q / 75600.0)));
    let series = 1.12837917 * x * (1 + q * (-1 / 3.0 + q * (0.1 + q * tail)));
    return select(with_sign(sign_of(x), 1 - error_complement(abs(x))), series, abs(x) < 0.75);
}

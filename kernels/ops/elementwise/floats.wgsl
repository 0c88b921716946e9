// map.wgsl's arithmetic in fp32: the twin of maths.h and activations.h.
#include "ops/functions.wgsl"

alias number = f32;

fn scalar() -> f32 {
    return float_of(parameters.scalar.x);
}

fn are_ordered(a: f32, b: f32) -> bool {
    return !is_nan(a) && !is_nan(b);
}

fn choose(a: f32, b: f32, takes_b: bool) -> f32 {
    return select(not_a_number(), select(a, b, takes_b), are_ordered(a, b));
}

fn tangent(x: f32) -> f32 {
    let both = sine_and_cosine(x);
    return both.x / both.y;
}

// ---- Activations

// Beyond it, each has the slope 0 or 1.
const FAR = 200.0;

struct activated {
    value: f32,
    slope: f32,
    is_relu: bool,
}

fn relu(x: f32) -> activated {
    return activated(select(x, 0.0, x < 0), f32(x > 0 || is_nan(x)), true);
}

// Nothing in it overflows, and its slope keeps its digits on both sides.
fn sigmoid(x: f32) -> activated {
    let small = exponential_of_sum(-abs(x), 0);
    let large = 1 / (1 + small);
    return activated(select(large, small * large, x < 0), small * large * large, false);
}

fn tanh_activation(x: f32) -> activated {
    return activated(hyperbolic_tangent(x), 4 * sigmoid(2 * x).slope, false);
}

fn gelu(x: f32) -> activated {
    let near = clamp(x, -FAR, FAR);
    let tail = 0.5 * error_complement(abs(near) * 0.70710678);
    let share = select(1 - tail, tail, x < 0);
    let density = 0.39894228 * exponential_of_sum(-0.5 * near * near, 0);
    return activated(x * share, share + near * density, false);
}

// x sigmoid(linear x + cubic x^3).
fn self_gated(x: f32, linear: f32, cubic: f32) -> activated {
    let near = clamp(x, -FAR, FAR);
    let bend = cubic * near * near;
    let share = sigmoid(near * (linear + bend));
    let slope = share.value + near * share.slope * (linear + 3 * bend);
    return activated(x * share.value, slope, false);
}

// (1 + tanh(u)) / 2 is sigmoid(2 u).
fn gelu_tanh(x: f32) -> activated {
    return self_gated(x, 1.5957691216057308, 1.5957691216057308 * 0.044715);
}

// As in walk.h.
const FORM_PLAIN = 0;
const FORM_BACKWARD = 1;
const FORM_GATE = 2;

// Both results, from the activation at `a`.
fn in_form(at: activated, a: f32, b: f32, c: f32) -> vec2f {
    let value = passing_nan(a, at.value);
    if FORM == FORM_PLAIN || FORM == FORM_GATE {
        return vec2f(select(value, value * b, FORM == FORM_GATE));
    }
    let gradient = select(b * c, b, FORM == FORM_BACKWARD);
    // Where ReLU is flat, not even an infinite gradient gets through.
    let through_relu = select(gradient, 0.0, at.slope == 0);
    return vec2f(select(passing_nan(a, at.slope * gradient), through_relu, at.is_relu), value * c);
}

// ---- From bits to bits. The only integers are masks.

fn to_number(dtype: u32, bits: int64) -> f32 {
    return select(decode_float(dtype, bits), f32(bits.x), dtype == UINT8);
}

fn to_bits(dtype: u32, value: f32) -> int64 {
    return select(encode_float(dtype, value), int64_of(u32(value)), dtype == UINT8);
}

fn apply(a_bits: int64, b_bits: int64, c_bits: int64) -> results {
    let a = to_number(A, a_bits);
    let made = operate(a, to_number(B, b_bits), to_number(C, c_bits));
    let first = select(made.x, passing_nan(a, made.x), B == 0);
    return results(to_bits(R, first), to_bits(S, made.y));
}

// All that a rule's passes may use: see rule.h. A compiler of WGSL may take it that no value is a
// NaN, so these test the bits.
#include "update/workpiece.wgsl"

struct element {
    weight: f32,
    gradient: f32,
    direction: f32,
    state: array<f32, MAX_STATES>,
    norms: array<f32, MAX_NORMS>, // The pass takes the norm of what it leaves in each.
}

// An option or a constant.
fn rule_value(index: u32) -> f32 {
    return piece.constants[VALUE_RULE + index];
}

fn number_of(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn is_no_number(a: f32) -> bool {
    return are_nan(vec4f(a)).x;
}

fn differs(a: f32, b: f32) -> bool {
    return (a != b) | is_no_number(a) | is_no_number(b);
}

fn maximum(a: f32, b: f32) -> f32 {
    return select(b, a, (a > b) | is_no_number(a));
}

fn minimum(a: f32, b: f32) -> f32 {
    return select(b, a, (a < b) | is_no_number(a));
}

fn absolute(a: f32) -> f32 {
    return select(a, -a, a < 0);
}

fn sign_of(a: f32) -> f32 {
    return select(select(a, -1f, a < 0), 1f, a > 0);
}

fn square_root(a: f32) -> f32 {
    return sqrt(a);
}

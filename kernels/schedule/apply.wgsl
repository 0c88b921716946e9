// A thread for each slot: the twin of apply.cl and apply.h. stretch_value comes as a program.
#include "calculator/calculator.wgsl"
#include "parameters.wgsl"

@group(0) @binding(0) var<storage, read> parts: array<vec2u>;
@group(0) @binding(1) var<storage, read> firsts: array<int64>;
@group(0) @binding(2) var<storage, read> decided: array<int64>;
@group(0) @binding(3) var<storage, read> settings: array<fp64>;
@group(0) @binding(4) var<storage, read_write> scheduled: array<fp64>;
@group(0) @binding(5) var<storage, read> program: array<vec4u>;
const PROGRAM = 5u;

fn stretch(part: u32, field: u32) -> fp64 {
    return parts[first_byte(0) / 8 + (part * stretch_WORDS + field) / 2];
}

fn stretch_word(part: u32, field: u32) -> u32 {
    return stretch(part, field)[field % 2];
}

fn stretch_value(part: u32, steps: fp64, as_set: fp64) -> fp64 {
    // A list of milestones is hundreds of these.
    if stretch_word(part, stretch_curve) == CURVE_FLAT {
        return stretch(part, stretch_to);
    }
    for (var i = 0u; i < REGISTER_CURVE; i++) {
        hold(i, stretch(part, 2 * i));
    }
    hold(REGISTER_CURVE, fp64_of_u32(stretch_word(part, stretch_curve)));
    hold(REGISTER_ROLE, fp64_of_u32(stretch_word(part, stretch_role)));
    hold(REGISTER_STEP, steps);
    hold(REGISTER_SET, as_set);
    return calculate();
}

fn scheduled_value(first: u32, end: u32, steps: fp64, as_set: fp64) -> fp64 {
    var value = as_set;
    var factor = FP64_ONE;
    for (var part = first; part < end; part++) {
        if fp64_at_most(stretch(part, stretch_begin), steps) &
           fp64_less(steps, stretch(part, stretch_end)) {
            let given = stretch_value(part, steps, as_set);
            if stretch_word(part, stretch_role) == ROLE_FACTOR {
                factor = fp64_multiply(factor, given);
            } else {
                value = given;
            }
        }
    }
    return fp64_multiply(value, factor);
}

@compute @workgroup_size(THREADS)
fn apply_schedules(at: invocation) {
    thread = at.thread;
    let slot = group_index(at) * THREADS + at.thread;
    if slot >= parameter(apply_parameters_slots) {
        return;
    }
    let first = firsts[first_byte(1) / 8 + slot].x;
    let end = firsts[first_byte(1) / 8 + slot + 1].x;
    var value = settings[first_byte(3) / 8 + slot];
    if first < end {
        let steps = fp64_of_int64(decided[first_byte(2) / 8 + verdict_steps / 2]);
        value = scheduled_value(first, end, steps, value);
    }
    scheduled[first_byte(4) / 8 + slot] = value;
}

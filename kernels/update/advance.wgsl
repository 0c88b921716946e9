// Derives the coefficients of a pass for each tensor of a batch: the twin of advance.cl and
// advance.h, which give the reasons. The rule's own statements come as a program, whose first
// registers are a tensor_scope and then the pass.
#include "calculator/calculator.wgsl"
#include "parameters.wgsl"
#include "types.wgsl"
#include "update/bins.wgsl"
#include "update/noise_key.wgsl"

@group(0) @binding(0) var<storage, read> segments: array<vec2u>;
@group(0) @binding(1) var<storage, read> settings: array<fp64>;
@group(0) @binding(2) var<storage, read> decided: array<vec2u>;
@group(0) @binding(3) var<storage, read> tally: array<int64>;
@group(0) @binding(4) var<storage, read_write> norms: array<int64>;
@group(0) @binding(5) var<storage, read_write> progresses: array<u32>;
@group(0) @binding(6) var<storage, read_write> constants: array<u32>;
@group(0) @binding(7) var<storage, read> program: array<vec4u>;
const PROGRAM = 7u;

const NORM_GUARD = fp64(0x812dea11, 0x3d719799); // 1e-12.

var<private> tensor: u32;
var<private> group: u32; // Of options.

// ---- The tensor's rows of the tables

fn part(field: u32) -> int64 {
    return segments[first_byte(0) / 8 + (tensor * segment_WORDS + field) / 2];
}

fn part_word(field: u32) -> u32 {
    return part(field)[field % 2];
}

fn setting(field: u32) -> fp64 {
    return settings[first_byte(1) / 8 + field / 2];
}

fn option(index: u32) -> fp64 {
    return setting(step_settings_WORDS + 2 * (group * MAX_OPTIONS + index));
}

fn verdict(field: u32) -> vec2u {
    return decided[first_byte(2) / 8 + field / 2];
}

fn gradient_applies() -> bool {
    let ranks_with_one = tally[first_byte(3) / 8 + TALLY_GRADIENTS + tensor];
    return (verdict(verdict_applies)[verdict_applies % 2] != 0) & !int64_is_zero(ranks_with_one);
}

fn record_at(field: u32) -> u32 {
    return first_byte(5) / 4 + tensor * progress_WORDS + field;
}

fn record(field: u32) -> vec2u {
    return vec2u(progresses[record_at(field)], progresses[record_at(field + 1)]);
}

fn put_record(field: u32, value: vec2u) {
    progresses[record_at(field)] = value.x;
    progresses[record_at(field + 1)] = value.y;
}

fn flag(field: u32) -> bool {
    return progresses[record_at(field)] != 0;
}

fn put_flag(field: u32, value: bool) {
    progresses[record_at(field)] = u32(value);
}

fn constant_at(field: u32) -> u32 {
    return first_byte(6) / 4 + tensor * coefficients_WORDS + field;
}

fn put_constant(field: u32, value: vec2u) {
    constants[constant_at(field)] = value.x;
    constants[constant_at(field + 1)] = value.y;
}

fn kept_value(index: u32) -> fp64 {
    let at = constant_at(coefficients_wide + 2 * index);
    return fp64(constants[at], constants[at + 1]);
}

fn put_value(index: u32, value: fp64) {
    constants[constant_at(coefficients_narrow + index)] = fp64_to_float(value);
    put_constant(coefficients_wide + 2 * index, value);
}

fn plan(field: u32) -> u32 {
    return parameter(launch_range_plan + field);
}

fn format_of(array_index: u32) -> u32 {
    return (plan(pass_plan_formats + array_index / 8) >> (array_index % 8 * 4)) & 15;
}

// ---- Around the rule

fn begin_lookahead() {
    let period = option(OPTION_LOOKAHEAD_STEPS);
    let fast_steps = int64_add(record(progress_fast_steps), int64_of(1));
    let looks_back = fp64_at_most(period, fp64_of_int64(fast_steps));
    constants[constant_at(coefficients_looks_back)] = u32(looks_back);
    put_record(progress_fast_steps, select(fast_steps, int64(), looks_back));
    let lag = fp64_subtract(FP64_ONE, option(OPTION_LOOKAHEAD_ALPHA));
    put_value(VALUE_LOOKAHEAD_LAG, select(FP64_ZERO, lag, fp64_less(FP64_ZERO, period)));
}

fn begin_average() {
    let decay = option(OPTION_EMA_DECAY);
    let is_averaging = fp64_less(FP64_ZERO, decay);
    let steps = record(progress_averaged_steps);
    let has_begun = !int64_is_zero(steps);
    put_flag(progress_is_averaging, is_averaging);
    put_value(VALUE_AVERAGE_GAIN, select(FP64_ONE, fp64_subtract(FP64_ONE, decay), has_begun));
    put_record(progress_averaged_steps, int64_add(steps, int64_of(u32(has_begun | is_averaging))));
}

fn begin_step() {
    let steps = int64_add(record(progress_steps), int64_of(1));
    put_record(progress_steps, steps);
    put_flag(progress_is_fresh, !flag(progress_has_stepped));
    put_flag(progress_has_stepped, true);
    put_constant(coefficients_noise_key, noise_key(part(segment_seed), steps));
    put_value(VALUE_GRADIENT_FACTOR, verdict(verdict_gradient_factor));
    put_value(VALUE_GRADIENT_LIMIT, setting(step_settings_max_grad_value));
    if format_of(ARRAY_SLOW) != ABSENT {
        begin_lookahead();
    }
    if format_of(ARRAY_AVERAGE) != ABSENT {
        begin_average();
    }
}

// For the passes that are not the rule's own. Returns whether the tensor takes part.
fn begin_other_pass(which: u32) -> bool {
    if which == PASS_REMEMBER {
        let is_new = !flag(progress_is_remembered);
        put_flag(progress_is_remembered, true);
        put_record(progress_fast_steps, select(record(progress_fast_steps), int64(), is_new));
        return is_new;
    }
    if which == PASS_PERTURB {
        let key = noise_key(part(segment_seed), ~record(progress_steps));
        put_constant(coefficients_noise_key, key);
        let rho = option(OPTION_SAM_RHO);
        put_value(VALUE_GRADIENT_FACTOR,
                  fp64_divide(fp64_multiply(verdict(verdict_gradient_factor), rho),
                              fp64_add(verdict(verdict_gradient_norm), NORM_GUARD)));
        return gradient_applies() & fp64_less(FP64_ZERO, rho);
    }
    return flag(select(progress_has_stepped, progress_is_averaging, which == PASS_AVERAGE));
}

// ---- The rule

// Also empties the bins for the next pass.
fn collect_norm(index: u32) -> fp64 {
    let bins = first_byte(4) / 8 + (part_word(segment_norm_slot) * MAX_NORMS + index) * TALLY_BINS;
    var squares = FP64_ZERO;
    for (var bin = TALLY_BINS - 1; bin < TALLY_BINS; bin--) {
        squares = add_bin(squares, bin, norms[bins + bin]);
        norms[bins + bin] = int64();
    }
    return fp64_square_root(squares);
}

fn give(field: u32, value: fp64) {
    hold(field / 2, value);
}

fn open_scope(which: u32) {
    give(tensor_scope_step, fp64_of_int64(record(progress_steps)));
    give(tensor_scope_fresh, fp64_of_bool(flag(progress_is_fresh)));
    give(tensor_scope_elements, fp64_of_int64(part(segment_elements)));
    give(tensor_scope_dims, fp64_of_u32(part_word(segment_dims)));
    give(tensor_scope_rows, fp64_of_int64(part(segment_rows)));
    give(tensor_scope_columns, fp64_of_int64(part(segment_columns)));
    give(tensor_scope_epsilon, fp64_two_to_the(select(-23, -52, format_of(ARRAY_WEIGHTS) == FP64)));
    give(tensor_scope_WORDS, fp64_of_u32(which));
    for (var i = 0u; i < plan(pass_plan_norms); i++) {
        give(tensor_scope_norms + 2 * i, collect_norm(i));
    }
    for (var i = 0u; i < MAX_CARRIED; i++) {
        give(tensor_scope_carried + 2 * i, record(progress_carried + 2 * i));
    }
    for (var i = 0u; i < parameter(launch_range_rule_values); i++) {
        let first = select(FP64_ZERO, option(i % MAX_RULE_OPTIONS), i < MAX_RULE_OPTIONS);
        give(tensor_scope_values + 2 * i, select(kept_value(VALUE_RULE + i), first, which == 0));
    }
}

fn close_scope() {
    for (var i = 0u; i < MAX_CARRIED; i++) {
        put_record(progress_carried + 2 * i, held_in(tensor_scope_carried / 2 + i));
    }
    for (var i = 0u; i < parameter(launch_range_rule_values); i++) {
        put_value(VALUE_RULE + i, held_in(tensor_scope_values / 2 + i));
    }
}

@compute @workgroup_size(THREADS)
fn advance(at: invocation) {
    tensor = group_index(at) * THREADS + at.thread;
    if tensor >= parameter(launch_range_end) ||
       part_word(segment_batch) != parameter(launch_range_batch) {
        return;
    }
    thread = at.thread;
    group = part_word(segment_group);
    let which = plan(pass_plan_pass);
    let is_active = &constants[constant_at(coefficients_active)];
    if which >= MAX_PASSES {
        *is_active = u32(begin_other_pass(which));
        return;
    }
    if which == 0 {
        *is_active = u32(gradient_applies());
    }
    if *is_active == 0 {
        return;
    }
    if which == 0 {
        begin_step();
    }
    open_scope(which);
    calculate();
    close_scope();
}

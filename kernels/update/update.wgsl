// One fused pass: every byte is read once and written once. A group takes a block, and a thread
// four elements. INSERT stands for what src/single/update/wgsl_pass.c writes for a pass_plan:
//   FORMATS, PASS, READS, NORMS    the plan
//   fetch, put                     move the words of a quad; the arrays are declared with them
//   load_values, store_values      all that the pass reads and writes, but for Lookahead's weights
//   work_together                  what needs the whole group
//   rule_per_element               the rule's passes
#include "update/rule.wgsl"
#include INSERT

const_assert THREADS * QUAD == BLOCK_ELEMENTS && MAX_STATES == 4 && MAX_NORMS == 2;

fn scale_gradients() {
    let gradients = piece.values[ARRAY_GRADIENT] * piece.constants[VALUE_GRADIENT_FACTOR];
    piece.values[ARRAY_GRADIENT] = gradients;
    let limit = vec4f(piece.constants[VALUE_GRADIENT_LIMIT]);
    if PASS < MAX_PASSES && bits_of(limit).x < INFINITY_BITS.x {
        // A NaN stays.
        let limited = clamp(gradients, -limit, limit);
        piece.values[ARRAY_GRADIENT] = select(limited, gradients, are_nan(gradients));
    }
}

// Gives what it leaves for each norm.
fn apply_rule_to(lane: u32) -> vec2f {
    let values = &piece.values;
    var it = element(
        (*values)[ARRAY_WEIGHTS][lane], (*values)[ARRAY_GRADIENT][lane], 0,
        array((*values)[ARRAY_STATE][lane], (*values)[ARRAY_STATE + 1][lane],
              (*values)[ARRAY_STATE + 2][lane], (*values)[ARRAY_STATE + 3][lane]),
        array(0, 0));
    rule_per_element(PASS, &it);
    (*values)[ARRAY_WEIGHTS][lane] = it.weight;
    (*values)[ARRAY_STATE][lane] = it.state[0];
    (*values)[ARRAY_STATE + 1][lane] = it.state[1];
    (*values)[ARRAY_STATE + 2][lane] = it.state[2];
    (*values)[ARRAY_STATE + 3][lane] = it.state[3];
    return vec2f(it.norms[0], it.norms[1]);
}

fn squares_of(lane: u32, terms: vec2f) -> vec2f {
    return select(vec2f(), terms * terms, lane < piece.count);
}

// wgpu counts the turns of every loop, and a driver then no longer unrolls it.
fn apply_rule() {
    piece.squares = (squares_of(0, apply_rule_to(0)) + squares_of(1, apply_rule_to(1)))
        + (squares_of(2, apply_rule_to(2)) + squares_of(3, apply_rule_to(3)));
}

// Moves the weights and the slow weights, which are in fp32, to the same place.
fn meet_slow_weights() {
    if PASS != PASS_REMEMBER {
        let weights = piece.values[ARRAY_WEIGHTS];
        let slow = floats_of(fetch(ARRAY_SLOW, quad_of(ARRAY_SLOW)));
        let lag = piece.constants[VALUE_LOOKAHEAD_LAG];
        piece.values[ARRAY_WEIGHTS] = weights - lag * (weights - slow);
    }
    put(ARRAY_SLOW, quad_of(ARRAY_SLOW), bits_of(piece.values[ARRAY_WEIGHTS]));
}

fn apply_wrappers() {
    if PASS == PASS_REMEMBER || (is_read(ARRAY_SLOW) && coefficient(coefficients_looks_back) != 0) {
        meet_slow_weights();
    }
    let averages = piece.values[ARRAY_AVERAGE];
    if PASS == PASS_PERTURB {
        piece.values[ARRAY_WEIGHTS] += piece.values[ARRAY_GRADIENT];
    } else if PASS == PASS_AVERAGE {
        piece.values[ARRAY_WEIGHTS] = averages;
    } else if is_read(ARRAY_AVERAGE) {
        let gain = piece.constants[VALUE_AVERAGE_GAIN];
        piece.values[ARRAY_AVERAGE] = averages + gain * (piece.values[ARRAY_WEIGHTS] - averages);
    }
}

@compute @workgroup_size(THREADS)
fn update(at: invocation) {
    piece.place = find_block(parameter(launch_range_first) + group_index(at));
    piece.thread = at.thread;
    piece.count = count_in_quad(piece.place, at.thread * QUAD);
    let takes_part = coefficient(coefficients_active) != 0 && piece.count > 0;
    if takes_part {
        load_values();
        scale_gradients();
        apply_rule();
        apply_wrappers();
    }
    work_together();
    if takes_part {
        store_values();
    }
}

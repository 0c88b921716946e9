// Softmax, its backward pass and cross-entropy, on dense rows of TYPE, with the results of maths.h.
// A team takes a row. Memory 0 has the rows, 1 the output's gradient, and 2 the labels, of LABEL.
// SECOND_OUTPUT gets the losses.
#include "ops/elements.wgsl"
#include "ops/functions.wgsl"
#include "ops/index_fault.wgsl"
#include "ops/teams.wgsl"

const IGNORED_LABEL = -100;

// See src/single/ops/transformer/webgpu.c.
struct softmax_parameters {
    rows: u32,
    columns: u32,
    lanes: u32,
    scale: f32,
}

@group(1) @binding(0) var<uniform> parameters: softmax_parameters;

// A peak and a sum. A NaN may get lost from the first, as it spoils the second.
fn merge(a: vec2u, b: vec2u) -> vec2u {
    let one = bitcast<vec2f>(a);
    let other = bitcast<vec2f>(b);
    return bitcast<vec2u>(vec2f(max(one.x, other.x), one.y + other.y));
}

// A lane has every `lanes`th element from `first` up to `end`.
struct share {
    place: team_place,
    start: u32, // Of the row.
    first: u32,
    end: u32,
}

fn find_share(at: invocation) -> share {
    let place = find_team(at, parameters.lanes, true);
    let start = place.team * parameters.columns;
    let end = select(0, start + parameters.columns, place.team < parameters.rows);
    return share(place, start, start + place.lane, end);
}

fn over_team(at: invocation, own: share, found: f32) -> vec2f {
    return bitcast<vec2f>(merge_team(at, own.place, parameters.lanes, vec2u(bitcast<u32>(found))));
}

fn exponential_at(index: u32, peak: f32) -> f32 {
    return exponential(settled(load_float(0, TYPE, index) - peak));
}

// The row's peak, and its sum of exp(element - peak).
fn summarize(at: invocation, own: share) -> vec2f {
    var peak = -0x1.fffffep127f; // From minus infinity, a wholly masked row would sum to NaN.
    for (var i = own.first; i < own.end; i += parameters.lanes) {
        peak = max(peak, load_float(0, TYPE, i));
    }
    peak = over_team(at, own, peak).x;
    var sum = 0.0;
    for (var i = own.first; i < own.end; i += parameters.lanes) {
        sum += exponential_at(i, peak);
    }
    return vec2f(peak, over_team(at, own, sum).y);
}

@compute @workgroup_size(THREADS)
fn softmax(at: invocation) {
    let own = find_share(at);
    let row = summarize(at, own);
    let scale = select(1 / row.y, 0.0, size_of(row.y) == 0);
    for (var i = own.first; i < own.end; i += parameters.lanes) {
        store_float(OUTPUT, TYPE, i, exponential_at(i, row.x) * scale);
    }
}

@compute @workgroup_size(THREADS)
fn softmax_backward(at: invocation) {
    let own = find_share(at);
    var sum = 0.0;
    for (var i = own.first; i < own.end; i += parameters.lanes) {
        sum += load_float(0, TYPE, i) * load_float(1, TYPE, i);
    }
    sum = over_team(at, own, sum).y;
    for (var i = own.first; i < own.end; i += parameters.lanes) {
        let excess = settled(load_float(1, TYPE, i) - sum);
        store_float(OUTPUT, TYPE, i, load_float(0, TYPE, i) * excess);
    }
}

@compute @workgroup_size(THREADS)
fn cross_entropy(at: invocation) {
    let own = find_share(at);
    let row_index = min(own.place.team, parameters.rows - 1);
    let label = widen_integer(LABEL, load_bits(2, LABEL, row_index));
    let is_ignored = all(label == int64_of_signed(IGNORED_LABEL));
    let is_column = is_in_range(label, parameters.columns);
    let otherwise = select(not_a_number(), 0.0, is_ignored);
    let row = summarize(at, own);

    if own.place.lane == 0 && own.end > 0 {
        var loss = otherwise;
        if is_column {
            loss = logarithm(row.y) + settled(row.x - load_float(0, TYPE, own.start + label.x));
        } else if !is_ignored {
            note_fault(FAULT, row_index, label, parameters.columns);
        }
        store_float(SECOND_OUTPUT, FP32, row_index, loss);
    }
    storageBarrier(); // The gradient may replace the label's logit.
    if byte_count(OUTPUT) == 0 {
        return;
    }
    for (var i = own.first; i < own.end; i += parameters.lanes) {
        let slope = exponential_at(i, row.x) / row.y - f32(i == own.start + label.x);
        store_float(OUTPUT, TYPE, i, select(otherwise, slope * parameters.scale, is_column));
    }
}

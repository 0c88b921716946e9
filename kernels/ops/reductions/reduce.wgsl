// One pass of a reduction of [outer, length, inner] elements of TYPE, to RESULT. A team takes one
// chunk of a line. What it finds has 64 bits, and all but the last pass leave that for the next:
// - A sum of floats is an fp32, and one of integers an int64.
// - An extreme is an element's rank above the complement of its place, so that the largest wins.
// Memory 0 is the input, 1 has the findings of the pass before, and SECOND_OUTPUT gets this one's.
#include "ops/elements.wgsl"
#include "ops/functions.wgsl"
#include "ops/teams.wgsl"

// The values of OPERATION, as in instep_reduction. With SEARCH, the result is the extreme's place.
const SUM = 1;
const MEAN = 2;
const MINIMUM = 3;

// See src/single/ops/reductions/webgpu.c.
struct reduce_parameters {
    teams: u32,
    lanes: u32,
    inner: u32,
    length: u32,
    chunk_length: u32,
    chunks: u32,
    input_length: u32,
}

@group(1) @binding(0) var<uniform> parameters: reduce_parameters;

fn is_sum() -> bool {
    return OPERATION == SUM || OPERATION == MEAN;
}

fn merge(a: int64, b: int64) -> int64 {
    if !is_sum() {
        return select(a, b, int64_less(a, b));
    }
    return select(int64_add(a, b), int64_of(bitcast<u32>(float_of(a.x) + float_of(b.x))),
                  is_float(TYPE));
}

// Higher for a better element, highest for a NaN, and the same for both zeros.
fn rank_of(bits: int64) -> u32 {
    let value = decode_float(TYPE, bits);
    let size = size_of(value);
    let whole = select(bits.x, select(size, 0 - size, sign_of(value) != 0), is_float(TYPE));
    let rank = select(whole, ~whole, OPERATION == MINIMUM) ^ FLOAT_SIGN;
    return select(rank, 0xffffffffu, is_float(TYPE) && is_nan(value));
}

fn finding_at(index: u32, place: u32) -> int64 {
    if parameters.length < parameters.input_length {
        return load_bits(1, INT64, index);
    }
    let bits = load_bits(0, TYPE, index);
    if !is_sum() {
        return int64(~place, rank_of(bits));
    }
    return select(widen_integer(TYPE, bits), encode_float(FP32, decode_float(TYPE, bits)),
                  is_float(TYPE));
}

fn result_of(found: int64, outer: u32, column: u32) -> int64 {
    var bits = found;
    var value = float_of(found.x);
    if SEARCH != 0 {
        return int64_of(~found.x);
    } else if !is_sum() {
        let row = outer * parameters.input_length + ~found.x;
        bits = load_bits(0, TYPE, row * parameters.inner + column);
        value = decode_float(TYPE, bits);
    } else if OPERATION == MEAN {
        value /= f32(parameters.input_length);
    }
    return select(bits, encode_float(RESULT, value), is_float(TYPE));
}

@compute @workgroup_size(THREADS)
fn reduce(at: invocation) {
    let inner = parameters.inner;
    let place = find_team(at, parameters.lanes, inner == 1);
    let is_at_work = place.team < parameters.teams;
    let column = place.team % inner;
    let outer = place.team / inner / parameters.chunks;
    let first = place.team / inner % parameters.chunks * parameters.chunk_length;
    let end = select(0, min(first + parameters.chunk_length, parameters.length), is_at_work);

    var found = int64();
    for (var row = first + place.lane; row < end; row += parameters.lanes) {
        found = merge(found, finding_at((outer * parameters.length + row) * inner + column, row));
    }
    found = merge_team(at, place, parameters.lanes, found);
    if !is_at_work || place.lane > 0 {
        return;
    }
    if parameters.chunks > 1 {
        store_bits(SECOND_OUTPUT, INT64, place.team, found);
    } else {
        store_bits(OUTPUT, RESULT, place.team, result_of(found, outer, column));
    }
}

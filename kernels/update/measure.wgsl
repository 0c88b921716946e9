// Adds the squares of the gradients to the tally, in the order that norm.h fixes. 32 threads take a
// block. Compiled for a GRADIENT type.
#include "update/blocks.wgsl"
#include "update/deposit.wgsl"

@group(0) @binding(2) var<storage, read_write> bins: array<atomic<u32>>; // The tally.
@group(0) @binding(3) var<storage, read> wide_gradients: array<vec4u>;
@group(0) @binding(19) var<storage, read> narrow_gradients: array<vec2u>;

const ROW = MEASURE_LANES * QUAD;
const SIZE = select(2u, 4u, GRADIENT == FP32);
const_assert BLOCK_ELEMENTS == 8 * ROW && MEASURE_LANES == 32;

// With every gradient halved so often, a block's squares cannot overflow.
const HALVINGS = 70u;

var<workgroup> lane_sums: array<f32, THREADS>;

fn fetch(which: u32, index: u32) -> vec4u {
    if SIZE == 2 {
        return vec4u(narrow_gradients[index], 0, 0);
    }
    return wide_gradients[index];
}

// A GPU's compiler would fuse and reorder the operations in one way for aligned blocks, and in
// another for the rest. It cannot see that a block's number has no top bit, so this stops it.
fn as_rounded(values: vec4f) -> vec4f {
    return floats_of(bits_of(values) | vec4u(parameter(launch_range_first) >> 31));
}

fn add_squares(sums: vec4f, gradients: vec4f) -> vec4f {
    return as_rounded(sums + as_rounded(gradients * gradients));
}

fn whole_row(quad: u32, row: u32) -> vec4f {
    let words = fetch(ARRAY_GRADIENT, quad + row * MEASURE_LANES);
    return decode_floats(GRADIENT, unpack_quad(SIZE, words));
}

fn add_4_rows(sums: vec4f, quad: u32, row: u32) -> vec4f {
    let two = add_squares(add_squares(sums, whole_row(quad, row)), whole_row(quad, row + 1));
    return add_squares(add_squares(two, whole_row(quad, row + 2)), whole_row(quad, row + 3));
}

// With no loop, all its loads are in flight at once.
fn whole_columns(quad: u32) -> vec4f {
    return add_4_rows(add_4_rows(vec4f(), quad, 0), quad, 4);
}

// By the bits, as a compiler may move a factor to after the squaring.
fn halved(values: vec4f, times: u32) -> vec4f {
    let sizes = size_bits(values);
    return floats_of(select(sizes - min(sizes, vec4u(times << 23)), sizes, sizes >= INFINITY_BITS));
}

// Adds up the squares of every `stride`-th element from `first` on, four side by side.
fn any_columns(place: block_place, address: u32, first: u32, stride: u32, halvings: u32) -> vec4f {
    var sums = vec4f();
    for (var index = first; index < place.count; index += stride) {
        let start = address + index * SIZE;
        let words = fetch(ARRAY_GRADIENT, start / (QUAD * SIZE));
        let bits = straighten(ARRAY_GRADIENT, SIZE, start, count_in_quad(place, index), words);
        sums = add_squares(sums, halved(decode_floats(GRADIENT, bits), halvings));
    }
    return sums;
}

fn add_4_lanes(first: u32) -> f32 {
    return add_as_neighbours(vec4f(
        lane_sums[first], lane_sums[first + 1], lane_sums[first + 2], lane_sums[first + 3]));
}

fn add_16_lanes(first: u32) -> f32 {
    return add_as_neighbours(vec4f(
        add_4_lanes(first), add_4_lanes(first + 4),
        add_4_lanes(first + 8), add_4_lanes(first + 12)));
}

fn tally_word(entry: u32) -> u32 {
    return first_byte(2) / 4 + 2 * entry;
}

fn deposit_block(block: u32, place: block_place, address: u32, sum: f32) {
    var squares = sum;
    var doublings = 0u;
    // The square of a finite fp32 can overflow, which is rare enough for one thread to handle.
    if bitcast<u32>(sum) == INFINITY_BITS.x {
        squares = add_as_neighbours(any_columns(place, address, 0, QUAD, HALVINGS));
        doublings = 2 * HALVINGS;
    }
    if !deposit(tally_word(block % TALLY_COPIES * TALLY_BINS), squares, doublings) {
        atomicOr(&bins[tally_word(TALLY_GRADIENTS + place.tensor) + 1], 1u); // NOT_FINITE_MARK.
    }
}

@compute @workgroup_size(THREADS)
fn measure(at: invocation) {
    let lane = at.thread % MEASURE_LANES;
    let end = parameter(launch_range_end);
    // From the end, so that what the update reads first is what is still in the cache.
    let behind = group_index(at) * MEASURE_BLOCKS + at.thread / MEASURE_LANES;
    let block = end - 1 - behind;

    var place = block_place();
    var address = 0u;
    if behind < end - parameter(launch_range_first) {
        place = find_block(block);
        address = block_address(place, 3, ARRAY_GRADIENT, GRADIENT);
        let is_absent = atomicLoad(&bins[tally_word(TALLY_GRADIENTS + place.tensor)]) == 0;
        if is_absent && parameter(launch_range_skips_absent) != 0 {
            place.count = 0;
        }
    }
    var columns: vec4f;
    if place.count == BLOCK_ELEMENTS && address % (QUAD * SIZE) == 0 {
        columns = whole_columns(address / (QUAD * SIZE) + lane);
    } else {
        columns = any_columns(place, address, lane * QUAD, ROW, 0);
    }
    lane_sums[at.thread] = add_as_neighbours(columns);
    workgroupBarrier();
    if lane == 0 && place.count > 0 {
        let sum = add_16_lanes(at.thread) + add_16_lanes(at.thread + 16);
        deposit_block(block, place, address, sum);
    }
}

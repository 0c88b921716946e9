// Adds rows of a SOURCE type to a target in fp32, from the first row to the last.
#include "parameters.wgsl"
#include "update/formats.wgsl"

@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> totals: array<f32>;

const_assert SUM_ELEMENTS == 4 * THREADS && SOURCE != FP64;

fn load_sources(indexes: vec4u) -> vec4f {
    let addresses = first_byte(0) + indexes * format_size(SOURCE);
    let at = addresses / 4;
    let words = vec4u(source[at.x], source[at.y], source[at.z], source[at.w]);
    if SOURCE == FP32 {
        return floats_of(words);
    }
    return decode_floats(SOURCE, (words >> (addresses % 4 * 8)) & vec4u(0xffffu));
}

fn store_total(index: u32, sum: f32) {
    if index < parameter(sum_parameters_count) {
        totals[first_byte(1) / 4 + index] = sum;
    }
}

@compute @workgroup_size(THREADS)
fn sum_rows(at: invocation) {
    let count = parameter(sum_parameters_count);
    // Several sums at once keep several loads in flight.
    let indexes = group_index(at) * SUM_ELEMENTS + at.thread + LANES * THREADS;
    let there = select(vec4u(), indexes, indexes < vec4u(count));
    var sums = vec4f();
    if parameter(sum_parameters_keeps_target) != 0 {
        let words = first_byte(1) / 4 + there;
        sums = vec4f(totals[words.x], totals[words.y], totals[words.z], totals[words.w]);
    }
    for (var row = 0u; row < parameter(sum_parameters_rows); row++) {
        sums += load_sources(row * count + there);
    }
    store_total(indexes.x, sums.x);
    store_total(indexes.y, sums.y);
    store_total(indexes.z, sums.z);
    store_total(indexes.w, sums.w);
}

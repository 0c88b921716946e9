// A thread fills one aligned piece of 16 bytes, or the part of it that is in the range.
#include "runtime/words.wgsl"

struct fill_parameters {
    bytes: vec2u,
    value: vec2u,
}

@group(0) @binding(0) var<storage, read_write> pieces: array<vec4u>;
@group(1) @binding(0) var<uniform> parameters: fill_parameters;

@compute @workgroup_size(THREADS)
fn fill(at: invocation) {
    let first = first_byte(0);
    let end = first + parameters.bytes.x;
    let index = first / 16 + group_index(at) * THREADS + at.thread;
    let place = index * 16;
    let filled = vec4u(parameters.value.x * 0x01010101);
    if place >= first && place + 16 <= end {
        pieces[index] = filled;
    } else if place < end {
        let mask = vec4u(bits_in_range(place, first, end), bits_in_range(place + 4, first, end),
                         bits_in_range(place + 8, first, end), bits_in_range(place + 12, first, end));
        pieces[index] = (pieces[index] & ~mask) | (filled & mask);
    }
}

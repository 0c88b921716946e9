// The structs are those of copy_list.h. A launch stays within one binding, so the high words are 0.
#include "runtime/tile.wgsl"

struct copy_entry {
    source: vec2u,
    goal: vec2u,
    bytes: vec2u,
    first_tile: vec2u,
}

struct copy_parameters {
    first_entry: vec2u,
    end_entry: vec2u,
}

@group(0) @binding(0) var<storage> entries: array<vec2u>;
@group(0) @binding(1) var<storage> source_words: array<u32>;
@group(0) @binding(17) var<storage> source_quads: array<vec4u>;
@group(0) @binding(2) var<storage, read_write> target_words: array<u32>;
@group(0) @binding(18) var<storage, read_write> target_quads: array<vec4u>;
@group(0) @binding(34) var<storage, read_write> target_atomics: array<atomic<u32>>;
@group(1) @binding(0) var<uniform> range: copy_parameters;

fn entry_at(index: u32) -> copy_entry {
    let first = first_byte(0) / 8 + 4 * index;
    return copy_entry(entries[first], entries[first + 1], entries[first + 2], entries[first + 3]);
}

@compute @workgroup_size(THREADS)
fn copy_list(at: invocation) {
    let tile = group_index(at);
    var low = range.first_entry.x;
    var high = range.end_entry.x;
    while high - low > 1 {
        let middle = (low + high) / 2;
        if entry_at(middle).first_tile.x <= tile {
            low = middle;
        } else {
            high = middle;
        }
    }
    let entry = entry_at(low);
    let skipped = (tile - entry.first_tile.x) * TILE_BYTES;
    copy_tile(at.thread, first_byte(1) + entry.source.x + skipped,
              first_byte(2) + entry.goal.x + skipped, min(entry.bytes.x - skipped, TILE_BYTES));
}

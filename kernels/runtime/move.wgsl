// The copies that WebGPU itself refuses, or is slow at.
#include "runtime/tile.wgsl"

@group(0) @binding(0) var<storage> source_words: array<u32>;
@group(0) @binding(16) var<storage> source_quads: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> target_words: array<u32>;
@group(0) @binding(17) var<storage, read_write> target_quads: array<vec4u>;
@group(0) @binding(33) var<storage, read_write> target_atomics: array<atomic<u32>>;

@compute @workgroup_size(THREADS)
fn move_bytes(at: invocation) {
    let skipped = group_index(at) * TILE_BYTES;
    let bytes = min(byte_count(0) - skipped, TILE_BYTES);
    copy_tile(at.thread, first_byte(0) + skipped, first_byte(1) + skipped, bytes);
}

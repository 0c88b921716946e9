// The norms that a pass of update.wgsl takes. The squares are added as neighbours: see norm.h.
#include "update/deposit.wgsl"
#include "update/workpiece.wgsl"

@group(0) @binding(3) var<storage, read_write> bins: array<atomic<u32>>;

const_assert THREADS == 16 * 16 && MAX_NORMS == 2;

// One for each thread, and then for each 16.
var<workgroup> partial_sums: array<vec2f, THREADS + 16>;

fn add_4_sums(first: u32) -> vec2f {
    return (partial_sums[first] + partial_sums[first + 1])
        + (partial_sums[first + 2] + partial_sums[first + 3]);
}

fn add_16_sums(first: u32) -> vec2f {
    return (add_4_sums(first) + add_4_sums(first + 4))
        + (add_4_sums(first + 8) + add_4_sums(first + 12));
}

// The whole group must call it.
fn deposit_norms() {
    partial_sums[piece.thread] = piece.squares;
    workgroupBarrier();
    if piece.thread < 16 {
        partial_sums[THREADS + piece.thread] = add_16_sums(16 * piece.thread);
    }
    workgroupBarrier();
    if piece.thread < NORMS {
        let sums = add_16_sums(THREADS);
        let norm = segment_word(piece.place.tensor, segment_norm_slot) * MAX_NORMS + piece.thread;
        _ = deposit(first_byte(3) / 4 + 2 * TALLY_BINS * norm, sums[piece.thread], 0);
    }
}

// Copies a tile of bytes, from any place to any place. The kernel declares source_words and
// source_quads, and target_words, target_quads and target_atomics.
#include "runtime/words.wgsl"

const TILE_BYTES = 2 * 16 * THREADS; // As in copy_list.h.

// The four bytes from `place` - 4 on, which need not be a word. What is outside the source is junk.
fn bytes_before(place: u32) -> u32 {
    let index = place / 4;
    let shift = place % 4 * 8;
    let low = source_words[max(index, 1) - 1];
    if shift == 0 {
        return low;
    }
    let high = source_words[min(index, arrayLength(&source_words) - 1)];
    return (low >> shift) | (high << (32 - shift));
}

// Places are in bytes, from the starts of the bindings.
fn copy_tile(thread: u32, source: u32, goal: u32, bytes: u32) {
    if bytes == TILE_BYTES && (source | goal) % 16 == 0 {
        let first = source_quads[source / 16 + thread];
        let second = source_quads[source / 16 + thread + THREADS];
        target_quads[goal / 16 + thread] = first;
        target_quads[goal / 16 + thread + THREADS] = second;
        return;
    }
    for (var word = goal / 4 + thread; word * 4 < goal + bytes; word += THREADS) {
        let value = bytes_before(source + word * 4 + 4 - goal);
        let mask = bits_in_range(word * 4, goal, goal + bytes);
        if mask == 0xffffffff {
            target_words[word] = value;
        } else {
            // Another tile may have the rest of the word.
            atomicAnd(&target_atomics[word], ~mask);
            atomicOr(&target_atomics[word], value & mask);
        }
    }
}

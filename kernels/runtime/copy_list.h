#include "prelude.h"

// A group copies one tile.
enum { COPY_THREADS = 256, COPY_TILE_BYTES = 2 * 16 * COPY_THREADS };

// Addresses are in bytes, from the launch's bases. All three numbers are even.
typedef struct copy_entry {
    i64 source;
    i64 target;
    i64 bytes;
    i64 first_tile; // Counted from the launch's first entry.
} copy_entry;

typedef struct copy_parameters {
    i64 first_entry;
    i64 end_entry;
} copy_parameters;

// The piece of an entry that is `tile`.
FUNCTION copy_entry find_tile(GLOBAL const copy_entry *entries, copy_parameters range, i64 tile)
{
    i64 low = range.first_entry;
    i64 high = range.end_entry;
    while (high - low > 1) {
        const i64 middle = (low + high) / 2;
        if (entries[middle].first_tile <= tile) {
            low = middle;
        } else {
            high = middle;
        }
    }
    copy_entry piece = entries[low];
    const i64 skipped = (tile - piece.first_tile) * COPY_TILE_BYTES;
    piece.source += skipped;
    piece.target += skipped;
    piece.bytes = piece.bytes - skipped < COPY_TILE_BYTES ? piece.bytes - skipped : COPY_TILE_BYTES;
    return piece;
}

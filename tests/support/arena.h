// Device memory for a test to hand to the library, with guard bytes around every piece.
#pragma once

#include "support/harness.h"

enum { ARENA_MAX_PIECES = 80 };

typedef struct arena {
    instep_device *device;
    instep_memory whole;
    int64_t used;
    int piece_count;
    instep_memory pieces[ARENA_MAX_PIECES];
} arena;

// Has room for pieces of `bytes` in all.
arena arena_create(instep_device *device, int64_t bytes);

// `count` elements that start `skew` elements after an address that suits any vector load.
instep_memory arena_take(arena *memory, instep_dtype dtype, int64_t count, int skew);

// Asserts that nothing was written outside the pieces.
void arena_check_and_free(arena *memory);

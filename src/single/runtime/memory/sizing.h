// What a strategy makes of a request: how large a block it needs, and how large a slab to get for
// it. Pure arithmetic.
#pragma once

#include <instep/memory.h>

#include <stdbool.h>

// CUDA's own alignment, and the most that WebGPU may ask of a binding.
enum { BLOCK_ALIGNMENT = 256 };

// A slab serves one tier. Small blocks are kept apart, so that none pins a large slab.
typedef enum tier {
    TIER_SMALL,
    TIER_LARGE,
    TIER_WHOLE,    // Never split.
    TIER_UNPOOLED, // Never split or reused.
    TIER_COUNT,
} tier;

typedef struct sizing_rules {
    instep_pool_strategy strategy;
    int64_t largest_split; // The largest slab that may be shared.
    int64_t red_zone;      // Between neighbours, so that running past a block's end shows.
} sizing_rules;

typedef struct sizing {
    tier tier;
    int64_t least; // The block's bytes,
    int64_t most;  // and the most that a whole slab may have to stand in for it.
    int64_t slab;  // To ask of the driver if no free block will do.
    int64_t exact; // To ask of it if it has not as much.
} sizing;

// `bytes` is from 1 to 2^62.
sizing sizing_for(const sizing_rules *rules, int64_t bytes);

// For memory that is the driver's own allocation, to the byte.
sizing sizing_unpooled(int64_t bytes);

static inline bool tier_splits(tier asked)
{
    return asked == TIER_SMALL || asked == TIER_LARGE;
}

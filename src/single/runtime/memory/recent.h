// The shortest way through the pool. A program mostly asks again for the sizes that it has just
// freed, so such blocks wait unmerged in their lane. Anything else shelves them first, and then
// finds the heap as if they had never waited. All of this needs the pool's lock.
#pragma once

#include "single/runtime/memory/state.h"

static inline int64_t recent_size(int64_t bytes)
{
    return (int64_t)(((uint64_t)bytes + BLOCK_ALIGNMENT - 1) / BLOCK_ALIGNMENT);
}

static inline block **recent_list(lane *own, int64_t size)
{
    // Fibonacci hashing, as sizes are often powers of two.
    return &own->recent[(uint64_t)size * 0x9e3779b97f4a7c15U >> (64 - RECENT_BITS)];
}

// For a block of the caller's. False if it has to go the long way.
static inline bool recent_put(memory_pool *pool, const instep_stream *stream, block *freed)
{
    tenancy *use = &freed->tenancy;
    lane *own = stream->lane;
    if (!pool->keeps_recent || !own || use->origin != own || use->claims || own->lease ||
        stream->capture || freed->slab->tier == TIER_UNPOOLED) {
        return false;
    }
    use->recent_size = recent_size(use->asked);
    use->asked = 0;
    freed->stamp = ++own->stamp;
    block **list = recent_list(own, use->recent_size);
    freed->next = *list;
    *list = freed;
    own->recent_count++;
    pool->bytes_recent += freed->bytes;
    return true;
}

// Null if there is none of that size.
static inline block *recent_take(memory_pool *pool, const instep_stream *stream, int64_t bytes)
{
    lane *own = stream->lane;
    if (!own || stream->capture) {
        return NULL;
    }
    block **list = recent_list(own, recent_size(bytes));
    block *taken = *list;
    if (!taken || taken->tenancy.recent_size != recent_size(bytes)) {
        return NULL;
    }
    *list = taken->next;
    own->recent_count--;
    pool->bytes_recent -= taken->bytes;
    taken->tenancy.asked = bytes;
    return taken;
}

// The pool's arithmetic: slabs from the driver, cut into blocks that split and merge. It knows
// nothing of devices, streams or locks.
//
// A free block lies on a shelf. Who may take from a shelf is the pool's business; here it only
// matters that blocks of different shelves do not merge.
#pragma once

#include "base/status.h"
#include "single/runtime/memory/sizing.h"
#include "single/runtime/memory/tree.h"

#include <sys/queue.h>

typedef struct shelf {
    tree tiers[TIER_COUNT];
} shelf;

typedef struct slab {
    void *handle;       // The driver's.
    instep_memory span; // As device_flatten gives it.
    tier tier;
    uint64_t age; // Orders the blocks of all slabs: this, plus their offset.
    bool is_kept; // Whether it stays when it is empty, until a trim.
    struct block *first;
    LIST_ENTRY(slab) link;
} slab;

// What the pool knows of a block that is on no shelf. The heap zeroes it, and never reads it.
typedef struct tenancy {
    int64_t asked; // 0 once it is freed.
    int64_t recent_size;
    bool is_callers;
    bool is_lasting;
    struct lane *origin;
    struct claim *claims;
} tenancy;

typedef struct block {
    slab *slab;
    int64_t offset;
    int64_t bytes;
    struct block *before; // Its neighbours in the slab.
    struct block *after;
    shelf *shelf;  // Null while it is taken.
    int64_t stamp; // Of the latest free among those that it was merged from.
    tree_node by_place;
    tree_node by_fit;
    tenancy tenancy;
    struct block *next; // In a list of the pool's, or among the spares.
} block;

// Zero is an empty heap.
typedef struct heap {
    bool is_first_fit;
    LIST_HEAD(, slab) slabs; // Newest first.
    tree places;
    block *spares;
    uint64_t next_age;
    int64_t bytes_reserved;
    int64_t bytes_shelved;
    int64_t splits;
    int64_t merges;
} heap;

// The new slab is one block, which is put on `home`.
instep_status heap_add_slab(heap *self, void *handle, instep_memory span, tier use, shelf *home,
                            block **whole);

// Forgets the slab and all of its blocks.
void heap_remove_slab(heap *self, slab *removed);

// For a heap with no slabs.
void heap_clear(heap *self);

// The block of that tier and shelf that the strategy chooses, or null.
block *heap_find(const shelf *from, tier among, const sizing *wanted);

// Takes it off its shelf. What it has beyond `bytes` stays there, if its tier splits.
void heap_take(heap *self, block *found, int64_t bytes);

// Puts a taken block on a shelf, and merges it with its neighbours that are there or on `also`,
// which may be null.
void heap_put(heap *self, block *freed, shelf *home, int64_t stamp, const shelf *also);

// Moves the blocks whose stamp is at most `up_to`, and gives them `stamp`.
void heap_move(heap *self, shelf *from, int64_t up_to, shelf *to, int64_t stamp, const shelf *also);

void heap_set_first_fit(heap *self, bool is_first_fit);

// The block at a span's handle and an offset, or null; and how far into it that is.
block *heap_block_at(const heap *self, tree_key place, int64_t *start);

bool shelf_is_empty(const shelf *asked);

#define EACH_BLOCK(each, heap_pointer)                                                             \
    for (block * (each) = heap_first_block(heap_pointer); (each); (each) = heap_next_block(each))

static inline block *heap_first_block(const heap *self)
{
    return LIST_EMPTY(&self->slabs) ? NULL : LIST_FIRST(&self->slabs)->first;
}

static inline block *heap_next_block(const block *last)
{
    const slab *older = LIST_NEXT(last->slab, link);
    return last->after || !older ? last->after : older->first;
}

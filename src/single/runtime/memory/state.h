// What the pool's files share. Unless it says otherwise, a function here needs the pool's lock.
#pragma once

#include "single/runtime/device.h"
#include "single/runtime/memory/heap.h"
#include "single/runtime/memory/pool.h"

#include <pthread.h>

enum { RECENT_BITS = 6 };

// A stream's place in the pool, or a lease's. A free only takes the lane's next stamp. An event is
// recorded later, if another stream runs short, and it stands for all stamps so far.
typedef struct lane {
    instep_stream *stream; // Null for a lease.
    shelf shelf;           // Free for this lane; for others, once its work has passed their stamp.
    int64_t stamp;
    int64_t marked;    // The stamp that `event` stands for.
    int64_t passed;    // The stream's work is known to be done up to this one.
    int64_t collected; // No block up to this one is left on the shelf.
    void *event;
    block *recent[1 << RECENT_BITS]; // On their way to the shelf: see recent.h.
    int64_t recent_count;
    lease *lease; // While the stream captures.
    LIST_ENTRY(lane) link;
} lane;

// That a lane uses a block. It gets its stamp when the block is freed.
typedef struct claim {
    lane *lane;
    int64_t stamp;
    struct claim *next;
} claim;

typedef struct pressure_watch {
    int64_t bytes_of_others; // On the device, at the last look.
    bool is_in_episode;
    int64_t episodes;
    int64_t reported;
    double pressure; // As the last one began.

    bool has_thread;
    bool is_reporting;
    bool is_stopping;
    pthread_t thread;
    pthread_cond_t changed;
} pressure_watch;

typedef struct memory_pool {
    instep_device *root;
    pthread_mutex_t lock; // Never held while waiting for a stream, or in a callback.
    instep_memory_options options;
    sizing_rules rules;
    bool keeps_recent;
    int64_t bytes_recent;
    heap heap;
    shelf idle;     // Free for all.
    block *pending; // Freed, with claims that have not passed.
    LIST_HEAD(, lane) lanes;
    instep_memory_statistics counts;
    pressure_watch watch;
} memory_pool;

typedef enum lifetime {
    FOR_CALLER,
    PASSING, // The library's, from the pool. A slab that is made for it is not kept.
    LASTING, // The library's, straight from the driver.
} lifetime;

typedef struct request {
    instep_stream *stream;
    int64_t bytes;
    lifetime lifetime;
    bool is_optional; // Not worth a wait, or the caller's memory.
} request;

static inline memory_pool *pool_lock(const instep_device *device)
{
    memory_pool *pool = device->root->pool;
    pthread_mutex_lock(&pool->lock);
    return pool;
}

static inline void pool_unlock(memory_pool *pool)
{
    pthread_mutex_unlock(&pool->lock);
}

// The block in which a range starts, or null; and how far into it.
static inline block *pool_block_at(const memory_pool *pool, const instep_memory *memory,
                                   int64_t *start)
{
    const tree_key place = pool->root->backend->flat_addresses
                               ? (tree_key){0, memory_address(*memory)}
                               : (tree_key){(uintptr_t)memory->handle, (uint64_t)memory->offset};
    return heap_block_at(&pool->heap, place, start);
}

// ---- lanes.c

// The stream's lane, which is made at its first use.
instep_status lane_of(instep_stream *stream, lane **found);

// Whose the memory is that the stream allocates and frees just now: its lease's, or its own.
lane *lane_holder(lane *own);

instep_status lanes_claim(block *used, lane *user);

// Frees a block, behind the work of `own` and of its other users. It calls no driver.
instep_status lanes_free(memory_pool *pool, lane *own, block *freed);

void lanes_shelve_recent(memory_pool *pool, lane *own);

// Makes anyone's what is known to be done with. It calls no driver.
void lanes_collect(memory_pool *pool);

// The same, after asking how far each stream but `own` has come. It does not wait.
instep_status lanes_poll(memory_pool *pool, const lane *own);

// Makes `own` wait for the next stream that has freed memory, and gives it that. False if none has.
instep_status lanes_adopt_next(memory_pool *pool, lane *own, bool *adopted);

// Without the lock: waits for every stream, and collects. False if the device is stuck.
bool lanes_drain(instep_device *device);

// Whether a graph holds a block that is not in use.
bool lanes_is_leased(const block *vacant);

void lanes_close(memory_pool *pool);

// ---- pool.c

// Without the lock. One try, which does not wait. It gives the whole block, with its padding.
instep_status pool_try(const request *asked, instep_memory *memory);

// Without the lock.
void pool_trim(instep_device *device, int64_t kept_bytes);

// ---- tripwires.c

int64_t tripwires_red_zone(const instep_device *root);

// Tells AddressSanitizer that nothing may touch the block.
void tripwires_forbid(const memory_pool *pool, const block *vacant);

// Without the lock. With INSTEP_POISON, these queue a fill.
instep_status tripwires_poison(instep_stream *stream, instep_memory memory);
instep_status tripwires_arm(instep_stream *stream, instep_memory taken, instep_memory given);

// ---- guard.c

// Fills in the defaults, and checks the result. It needs no lock.
instep_status guard_resolve(const instep_device *root, instep_memory_options *options);
instep_status guard_apply(memory_pool *pool, const instep_memory_options *options);

// Without the lock. Follows the policy, for a request that pool_try has found no memory for.
instep_status guard_relieve(const request *asked, instep_memory *memory);

// ---- statistics.c

// Without the lock.
instep_memory_statistics pool_statistics(const instep_device *device);

// ---- pressure.c

// Starts the thread, unless it runs.
instep_status pressure_start(memory_pool *pool);

// After a change of options. It may give up the lock, to wait for a callback that is running.
void pressure_configure(memory_pool *pool);

void pressure_update(memory_pool *pool);

// After any change in what is taken.
static inline void pressure_note(memory_pool *pool)
{
    if (pool->options.pressure_threshold > 0) {
        pressure_update(pool);
    }
}

double pressure_of(const instep_device *root, int64_t budget,
                   const instep_memory_statistics *statistics);

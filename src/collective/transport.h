// Moving device memory between the ranks.
#pragma once

#include "base/library.h"
#include "collective/world.h"

#include <instep/collectives.h>

typedef enum exchange_kind {
    ALL_REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    ALL_TO_ALL,
    BROADCAST,
    SWAP,
} exchange_kind;

// Ranges of memory, sorted by the rank that each is for, or from.
typedef struct piece_list {
    int64_t *starts; // Rank r has the pieces from starts[r] up to starts[r + 1].
    instep_memory *pieces;
} piece_list;

// One collective. Each side holds one part, or one part a rank: see exchange_shapes.
typedef struct exchange {
    exchange_kind kind;
    instep_dtype dtype;         // For the reductions; bytes otherwise.
    instep_reduction reduction; // Not the mean.
    int root;
    int64_t part_bytes;
    instep_memory source;
    instep_memory target;
    int64_t source_stride; // From part to part. Only an all-to-all may leave gaps.
    piece_list sent;       // A swap has these two in place of parts.
    piece_list received;
    uint64_t fingerprint; // Of all that must be the same on every rank.
} exchange;

typedef struct exchange_shape {
    const char *name;
    bool source_has_all_parts;
    bool target_has_all_parts;
} exchange_shape;

extern const exchange_shape exchange_shapes[];

typedef struct transport {
    instep_transport id;
    // Collective. `close` also clears up after an `open` that failed. Both may be null.
    instep_status (*open)(instep_world *world);
    void (*close)(instep_world *world);
    // In stream order. The parts are not empty.
    instep_status (*run)(instep_world *world, const exchange *job);
} transport;

extern const transport mpi_transport;
extern const transport nccl_transport;
extern shared_library nccl_library;

// Agrees on a transport and opens it. Collective.
instep_status transport_open(instep_world *world);
void transport_close(instep_world *world);

// These trust their arguments, which follow the rules of <instep/collectives.h>.

// `kind` is ALL_REDUCE or REDUCE_SCATTER.
instep_status transport_reduce(instep_world *world, exchange_kind kind, instep_dtype dtype,
                               instep_reduction reduction, instep_memory source,
                               instep_memory target);
instep_status transport_all_gather(instep_world *world, instep_memory source, instep_memory target);
instep_status transport_all_to_all(instep_world *world, instep_memory source, int64_t source_stride,
                                   instep_memory target);
instep_status transport_broadcast(instep_world *world, int root, instep_memory memory);

// What one rank sends another must be what that one receives from it: the same sizes, in the same
// order. No piece is empty, or for the rank itself. `plan` is a fingerprint of what every rank made
// its lists from. Collective, also for a rank that has no pieces.
instep_status transport_swap(instep_world *world, uint64_t plan, piece_list sent,
                             piece_list received);

// This rank's part of a range that holds one part a rank.
instep_memory own_part(const instep_world *world, instep_memory whole);

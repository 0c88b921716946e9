// Moving device memory between the ranks.
#pragma once

#include "base/cut.h"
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
    MEETING,
} exchange_kind;

// Ranges of memory, sorted by the rank that each is for, or from.
typedef struct piece_list {
    int64_t *starts; // Rank r has the pieces from starts[r] up to starts[r + 1].
    instep_memory *pieces;
} piece_list;

// What the parts that an all-to-all brings are added into, as by sum_rows().
typedef struct part_sum {
    instep_dtype dtype; // Of the parts.
    bool keeps_target;
    instep_memory target;
    bool is_done; // A transport has added them where they lay, and left its own target alone.
} part_sum;

// One collective. Each side holds one part, or one part a rank: see exchange_shapes.
typedef struct exchange {
    exchange_kind kind;
    instep_dtype dtype;         // For the reductions; bytes otherwise.
    instep_reduction reduction; // Not the mean.
    int root;
    int64_t part_bytes; // Of the largest.
    instep_memory source;
    instep_memory target;
    // How the side with a part for each rank divides: an all-gather's target, and else the source.
    // An all-to-all's target has equal parts, each as large as this rank's part of the source.
    cut parts;
    // Only an all-to-all may have these three. It leaves out the start of every part, and all that
    // is beyond `part_bytes` from there; and its part for rank r may be elsewhere than in place r.
    int64_t skipped;
    const int32_t *places;
    part_sum *sum;
    piece_list sent; // A swap has these two in place of parts.
    piece_list received;
    char name[80];        // For messages.
    uint64_t fingerprint; // Of all that must be the same on every rank.
} exchange;

// What the source has for `rank`, and where the target takes what comes from it. A side that holds
// one part only has this rank's. Not for an all-reduce.
instep_memory exchange_source(const team *among, const exchange *job, int rank);
instep_memory exchange_target(const team *among, const exchange *job, int rank);

// What this rank sends, if the exchange goes round a ring.
int64_t exchange_ring_bytes(const team *among, const exchange *job);

typedef struct exchange_shape {
    const char *name;
    const char *label; // In a profile.
    bool source_has_all_parts;
    bool target_has_all_parts;
} exchange_shape;

extern const exchange_shape exchange_shapes[];

typedef struct transport {
    instep_transport id;
    // Whether `run` keeps its thread until the other ranks have done their part.
    bool blocks;
    // Fills in among->joined->link. All the world's ranks call it together, each for its own team.
    // `close` also clears up after an `open` that failed. Both may be null.
    instep_status (*open)(const team *among);
    void (*close)(instep_world *world, void *link);
    // In stream order. Some part is not empty. It adds what it sends to world->bytes_sent.
    instep_status (*run)(const team *among, const exchange *job);
} transport;

extern const transport mpi_transport;
extern const transport nccl_transport;
extern shared_library nccl_library;

// Agrees on a transport, and connects world->everyone. Collective.
instep_status transport_open(instep_world *world);

team team_of_one(instep_world *world);

// Closes every connection.
void transport_close(instep_world *world);

// Makes a team of the ranks that give the same `colour`, in the order of their `key`s. Its
// connection is new, and lasts as long as the world. Collective; all teams must be equally large.
instep_status transport_connect(instep_world *world, int colour, int key, team *made);

// Fails if the team's stream is capturing a graph that its exchanges cannot go into.
instep_status transport_check_capture(const team *among);

// These trust their arguments, which follow the rules of <instep/collectives.h>.

// `kind` is ALL_REDUCE or REDUCE_SCATTER.
instep_status transport_reduce(const team *among, exchange_kind kind, instep_dtype dtype,
                               instep_reduction reduction, instep_memory source,
                               instep_memory target);
instep_status transport_all_gather(const team *among, instep_memory source, instep_memory target);

instep_status transport_all_to_all(const team *among, instep_memory source, instep_memory target);

// The next three are for parts that may be unequal. `parts` is in bytes, and the same on all ranks.

instep_status transport_scatter_sums(const team *among, instep_dtype dtype, cut parts,
                                     instep_memory source, instep_memory target);
instep_status transport_gather_parts(const team *among, cut parts, instep_memory source,
                                     instep_memory target);

// All-to-alls whose parts are added up in rank order: as many as it takes to pass through `room`,
// which is as large on all ranks. `places` may be null.
instep_status transport_add_parts(const team *among, cut parts, const int32_t *places,
                                  instep_memory source, instep_memory room, part_sum sum);

instep_status transport_broadcast(const team *among, int root, instep_memory memory);

// What one rank sends another must be what that one receives from it: the same sizes, in the same
// order. No piece is empty, or for the rank itself. `plan` is a fingerprint of what every rank made
// its lists from. Collective, also for a rank that has no pieces.
instep_status transport_swap(const team *among, uint64_t plan, piece_list sent,
                             piece_list received);

// Moves nothing. A transport that blocks notices here a rank that is in another call.
instep_status transport_meet(const team *among);

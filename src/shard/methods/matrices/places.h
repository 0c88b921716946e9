// Where the directions lie, and how each matrix's comes together on the rank that it is dealt to.
//
// A rank has room for the whole of its own matrices, and for its segments of the others. The passes
// work straight in that memory, so nothing is copied but what travels.
#pragma once

#include "base/arithmetic.h"
#include "collective/transport.h"
#include "shard/engine.h"
#include "shard/methods/matrices/deal.h"
#include "single/ops/gemm/blas.h"

// The ranks that share the matrices: a group, or all where nothing is sharded.
static inline const team *dealt_among(const instep_optimizer *optimizer)
{
    return plan_is_sharded(&optimizer->layout) ? optimizer_group(optimizer)
                                               : &optimizer->world->everyone;
}

// The elements from one matrix to the next. Each is then aligned alike, in fp16 too.
static inline int64_t spacing_for(int64_t elements)
{
    return round_up(elements, BLAS_ALIGNMENT / sizeof(uint16_t));
}

typedef struct places {
    instep_dtype type;      // Of the directions.
    dealt_matrix *matrices; // As the deal sorts them.
    int32_t count;
    int64_t capacity;
    const dealt_matrix *own; // This rank's, among those.
    int32_t own_count;
    uint64_t fingerprint;

    instep_memory *shares; // For each rank: what is here of its matrices, in their order.
    piece_list lent;       // This rank's segments of the others' matrices.
    piece_list borrowed;   // The others' segments of this rank's.
} places;

// To `places` that started as zeros. The matrix is not empty, and has all but its home.
instep_status places_add(const instep_optimizer *optimizer, dealt_matrix added, places *made);

// Deals the matrices, and gives their tensors directions of `type` in `held`.
instep_status places_settle(const instep_optimizer *optimizer, instep_dtype type, holdings *held,
                            update_tensor *tensors, places *made);
void places_free(places *made);

// The end of the matrices that share a rank with number `first`.
int32_t places_end_of_hand(const places *where, int32_t first);

// For a method's `weigh`: each rank's room for the others' segments of its matrices.
void places_weigh(const instep_optimizer *optimizer, const places *where, int64_t *bytes);

// Makes this rank's share whole; and afterwards gives every rank its segments. Both are collective.
instep_status places_collect(const instep_optimizer *optimizer, const places *where);
instep_status places_hand_back(const instep_optimizer *optimizer, const places *where);

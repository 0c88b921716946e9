// Where the directions lie, and how each matrix's comes together on the rank that it is dealt to.
//
// A rank has room for the whole of its own matrices, and for its segments of the others. The passes
// work straight in that memory, so nothing is copied but what travels.
#pragma once

#include "collective/transport.h"
#include "shard/engine.h"
#include "shard/methods/muon/deal.h"

// The ranks that share the matrices: a group, or all where nothing is sharded.
static inline const team *dealt_among(const instep_optimizer *optimizer)
{
    return plan_is_sharded(&optimizer->layout) ? optimizer_group(optimizer)
                                               : &optimizer->world->everyone;
}

typedef struct places {
    dealt_matrix *matrices; // All but the empty ones, as the deal sorts them.
    int32_t count;
    const dealt_matrix *own; // This rank's, among those.
    int32_t own_count;
    uint64_t fingerprint;

    instep_memory *shares; // For each rank: what is here of its matrices, in their order.
    piece_list lent;       // This rank's segments of the others' matrices.
    piece_list borrowed;   // The others' segments of this rank's.
} places;

// Deals the matrices that follow `rule`, and gives their tensors directions in `held`. Call
// places_free even if this fails.
instep_status places_make(const instep_optimizer *optimizer, const char *rule, holdings *held,
                          update_tensor *tensors, places *made);
void places_free(places *made);

// Makes this rank's share whole; and afterwards gives every rank its segments. Both are collective.
instep_status places_collect(const instep_optimizer *optimizer, const places *where);
instep_status places_hand_back(const instep_optimizer *optimizer, const places *where);

// How the work and the memory fall to the ranks, in time linear in the tensors plus the ranks.
// With unequal slices, the ranks count once for each bucket.
#pragma once

#include "shard/engine.h"

typedef struct balance {
    int heaviest;    // The rank that holds the most.
    int64_t trained; // Elements.
    int64_t most_updated;
    double evenness; // The least of any rank's share, over what it updates.
} balance;

// For an optimizer that is committed, as any rank.
instep_status balance_find(const instep_optimizer *optimizer, balance *found);

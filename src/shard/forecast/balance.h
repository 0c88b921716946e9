// How the work and the memory fall to the ranks, in time linear in the tensors plus the ranks.
#pragma once

#include "shard/engine.h"

typedef struct balance {
    int heaviest;    // The rank that holds the most.
    int64_t trained; // Elements.
    int64_t most_updated;
} balance;

// For an optimizer that is committed, as any rank.
instep_status balance_find(const instep_optimizer *optimizer, balance *found);

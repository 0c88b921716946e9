// Divides a host's cores among ranks whose CPUs overlap. Pure arithmetic.
#pragma once

#include "base/status.h"
#include "collective/affinity/cpu_mask.h"

typedef struct core_share {
    cpu_mask cpus;
    int cores;
} core_share;

// On entry shares[r].cpus is where rank r could run; on return, its part of that. Cores that the
// same ranks could use are dealt to them in even runs, whole, in the order of `cores`, which holds
// each one's CPUs. Only where there are more such ranks than cores do ranks share a core.
instep_status divide_cores(int core_count, const cpu_mask *cores, int ranks, core_share *shares);

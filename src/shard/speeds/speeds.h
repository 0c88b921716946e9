// Load balancing: from what each rank says of its speed to the marks that the planner cuts at.
#pragma once

#include "base/status.h"

#include <instep/optimizer.h>

typedef struct rank_speeds {
    // From the options.
    instep_balance wanted;
    double given;

    // What the ranks have agreed.
    instep_balance source;
    double own;
    double *marks; // The layout's.
} rank_speeds;

// Collective, once the optimizer has its channel. A plan keeps what it was told to assume.
instep_status speeds_agree(instep_optimizer *optimizer);

// For a plan. `list` is as in instep_cluster.
instep_status speeds_assume(instep_optimizer *optimizer, const char *list);

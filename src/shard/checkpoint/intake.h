// What a load and an import share: how they start, and how they end once they have begun to copy.
#pragma once

#include "shard/checkpoint/keeper.h"

typedef struct intake {
    instep_load_options options; // Rank 0's.
    path_text path;
    instep_load_result result;
} intake;

// Leaves the optimizer settled, with no save under way. Collective.
instep_status intake_begin(instep_optimizer *optimizer, const char *operation, const char *path,
                           const instep_load_options *options, const instep_load_result *result,
                           intake *begun);

// `copied` is the outcome of this rank's copying. If that failed on any rank, the optimizer is half
// loaded for good. Otherwise every rank gets the others' weights. Collective. Blocks.
instep_status intake_spread(instep_optimizer *optimizer, instep_status copied);

// `result` may be null.
instep_status intake_end(instep_optimizer *optimizer, const intake *ended, instep_status status,
                         instep_load_result *result);

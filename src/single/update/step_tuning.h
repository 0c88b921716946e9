// Chooses how many elements a thread of each update kernel takes, by timing whole steps of a
// scratch tensor. No choice changes a result, so ranks need not agree.
#pragma once

#include "single/update/state.h"

#include <instep/world.h>

typedef struct step_tuning {
    // Off keeps the guesses. The default takes what was remembered, and on tunes what was not.
    instep_switch wish;
    double seconds; // For one commit.
} step_tuning;

// Checks the caller's values, and reads INSTEP_TUNE and INSTEP_TUNE_TIME for those left at zero.
instep_status step_tuning_complete(step_tuning *tuning);

// Sets the widths in the tensors' variants. `options` has MAX_OPTIONS for each group.
instep_status step_tuning_choose(instep_device *device, step_tuning tuning, const double *options,
                                 update_tensor *tensors, int32_t count);

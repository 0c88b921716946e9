// Whether an optimizer that has run a scenario has come to what was predicted.
#pragma once

#include "optimizer/prediction.h"

// Hashes of all the bits that were checked.
typedef struct fingerprint {
    uint64_t held;  // The masters, the state and the norm.
    uint64_t shown; // The weights while they were averaged or perturbed.
} fingerprint;

typedef struct outcome {
    const scenario *script;
    const prediction *expected;
    instep_device *device;
    instep_optimizer *optimizer;
    fingerprint bits;
} outcome;

// Checks weights, state, step counts and statistics, within their formats' rounding. Collective.
void outcome_check_held(outcome *found);

// Checks the visible weights against an array for each tensor.
void outcome_check_shown(outcome *found, const char *name, double *const *expected);

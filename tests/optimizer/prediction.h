// What the reference makes of a scenario, and whether an optimizer has come to the same.
#pragma once

#include "optimizer/scenario.h"

typedef struct prediction {
    reference_tensor tensors[MAX_TENSORS];
    int64_t skipped_steps;
    double last_norm;
} prediction;

prediction predict(const scenario *script);
void prediction_free(prediction *expected);

// Asserts that weights, state, step counts and statistics are as predicted, within fp32's rounding.
// Returns a hash of the bits of the masters, the state and the norm. Collective.
uint64_t prediction_check(const prediction *expected, const scenario *script, instep_device *device,
                          instep_optimizer *optimizer);

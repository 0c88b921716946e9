// What the reference makes of a scenario.
#pragma once

#include "optimizer/scenario.h"

typedef struct prediction {
    reference_tensor tensors[MAX_TENSORS];
    int64_t skipped_steps;
    double last_norm;
    double loss_scale;
    // What the weights show at the end: with the average swapped in, and after one more probe.
    double *averaged[MAX_TENSORS];
    double *perturbed[MAX_TENSORS];
} prediction;

prediction predict(const scenario *script);
void prediction_free(prediction *expected);

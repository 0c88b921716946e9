// The training loop: micro-batches, steps, progress, checkpoints, the test and the results.
#pragma once

#include "common/batches.h"
#include "common/options.h"

typedef struct training {
    training_options options;
    instep_optimizer *optimizer;
    uint64_t data_checksum; // Of the training samples.
    int32_t parameters;
    const int64_t *sizes; // Of each of those.

    void *model;
    // Reports the gradients of the sum of these samples' losses. There may be no samples. Unless
    // `loss` is null it gets that sum, which waits for the device.
    void (*learn)(void *model, span places, double *loss);
    // After the last step, on the average of the weights if there is one. Returns the score.
    double (*test)(void *model);
    const char *score_name;
} training;

// Returns the program's exit status. Collective.
int training_run(const training *run);

// The sum of `values`, each of which is one rank's and zero on the others. Adding zeros is exact,
// so the result does not depend on the ranks. Collective.
double sum_over_ranks(int64_t count, double *values);

// What a training example prints at its start and its end. Every call is collective.
#pragma once

#include <instep/instep.h>

// A line for each rank, with its host, device, backend, transport and CPUs.
void report_placement(void);

// The state on the fullest rank beside the unsharded figure, and any steps that were skipped.
void report_optimizer(instep_optimizer *optimizer);

// The last step's gradient, and how the time has passed since the last such report.
void report_health(instep_optimizer *optimizer);

// What this rank has spent so far, or in a step.
typedef struct expense {
    double seconds;
    double bytes_sent;
} expense;

// It waits for the optimizer's work, but is not collective.
expense expense_so_far(instep_optimizer *optimizer);

// Of one of the `steps` since `start`, on the rank that spent the most. NaN if there was none.
expense expense_per_step(instep_optimizer *optimizer, expense start, int64_t steps);

typedef struct training_result {
    int64_t step;
    int64_t resumed_from;
    double loss;
    const char *score_name; // The example's own measure, such as "test_accuracy".
    double score;
    expense per_step;

    // The optimizer's parameters.
    instep_dtype dtype;
    int32_t parameters;
    const int64_t *sizes;
} training_result;

// One line of JSON. A number that is not finite is null.
void report_json(instep_optimizer *optimizer, const training_result *result);

// What a training example prints at its start and its end. Every call is collective.
#pragma once

#include <instep/instep.h>

// A line for each rank, with its host, device, backend, transport and CPUs.
void report_placement(void);

// The state on the fullest rank beside the unsharded figure, and any steps that were skipped.
void report_optimizer(instep_optimizer *optimizer);

typedef struct training_result {
    int64_t step;
    double loss;
    const char *score_name; // The example's own measure, such as "test_accuracy".
    double score;
    int32_t parameters; // How many the optimizer has.
} training_result;

// One line of JSON. A number that is not finite is null.
void report_json(instep_optimizer *optimizer, const training_result *result);

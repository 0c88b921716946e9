// A few steps on tables of every format and of awkward shapes, in one optimizer. A step's gradient
// for a table is one seeded list, which is dealt out unevenly to the ranks and their micro-batches.
#pragma once

#include "sparse/reference.h"

enum { TRAINING_TABLES = 11, TRAINING_STEPS = 4 };

typedef struct table_kind {
    const char *name;
    int64_t rows;
    int64_t width;
    int64_t most_indexes; // In a step.
    instep_dtype dtype;
    instep_dtype gradient_dtype;
    instep_master master;
    instep_state_format state_format;
    bool is_callers;
} table_kind;

extern const table_kind training_tables[TRAINING_TABLES];

typedef struct training_plan {
    instep_optimizer_options options;
    model_options rule;
    double max_grad_norm;
    double max_grad_value;
    // If not 0, the list is cut into so many micro-batches, which are dealt round-robin.
    int64_t dealt_parts;
} training_plan;

typedef struct table_result {
    double *visible;
    double *master;
    double *mean;
    double *mean_square;
    int64_t steps;
} table_result;

typedef struct training_result {
    table_result tables[TRAINING_TABLES];
    double norms[TRAINING_STEPS];
} training_result;

training_result train_library(instep_world *world, const training_plan *plan);

// The visible weights are null. `parts` is what the mean divides by.
training_result train_model(const training_plan *plan, int64_t parts);

void training_result_free(training_result *result);

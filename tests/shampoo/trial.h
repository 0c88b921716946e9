// A small model with every kind of tensor, and its steps.
#pragma once

#include "checkpoint/scratch.h"
#include "optimizer/fixture.h"
#include "shampoo/reference.h"

enum { TENSORS = 12, LONGEST_SIDE = 64, FREQUENCY = 3 };

// The model's first two tensors. The last of all is in bf16.
enum { TALL, WIDE };

typedef struct trial {
    const char *rule;
    instep_world *world;
    instep_optimizer *optimizer;
    int tensors;     // So many of the model's are committed.
    unsigned absent; // A bit for each that gets no gradient.
    double size;     // Of the gradients. 1 at first.
    int64_t steps;   // It seeds the gradients.

    bool is_checked; // Whether the reference steps beside it, and must agree.
    double tolerance;
    plain_tensor plain[TENSORS];
} trial;

const char *longest_side_option(const char *rule);
instep_parameter tensor_of_model(int index);

// With buckets so small that the ranks cut most matrices. The settings may be null.
trial trial_start(instep_world *world, instep_optimizer_options options, const char *rule,
                  const setting *settings);

// Commits the model's first `tensors`.
void trial_grow(trial *running, int tensors);

// Rank 0 has the gradients, so their sum is the same under any layout. Collective.
void trial_steps(trial *running, int steps);

// Of all arrays of all tensors. Collective.
uint64_t trial_digest(const trial *running);

// A new array, for free(). Collective.
double *trial_read(const trial *running, int tensor, const char *name, int64_t count);

void trial_end(trial *running);

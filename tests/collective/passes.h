// A made-up model that is trained a unit at a time, for tests of what a step sends.
#pragma once

#include "support/checks.h"

// A unit is one tensor.
enum { UNITS = 3 };

typedef struct recipe {
    int64_t unit_elements;
    instep_stage stage;
    instep_dtype dtype;
    bool reproducible;
    int32_t shard_ranks;
    int64_t micro_batches; // Of all ranks together.
    // Whether the gradients depend on the weights and the micro-batch. For fp32 only.
    bool computes;
} recipe;

typedef struct trainer {
    instep_world *world;
    recipe plan;
    instep_optimizer *optimizer;
} trainer;

// SGD with momentum and clipping, not yet committed.
trainer trainer_create(instep_world *world, recipe plan);

// Each micro-batch gathers every unit twice: for the forward pass, and for the backward pass.
void trainer_step(const trainer *self);

int64_t bytes_sent_in(const instep_world *world);

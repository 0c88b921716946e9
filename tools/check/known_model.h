// One tensor under AdamW, whose weights after each step are known beforehand.
#pragma once

#include "check/trial.h"

typedef struct known_model {
    instep_world *world;
    instep_optimizer *optimizer;
    float *host;
} known_model;

// These are collective over `world`, but for verifying.

instep_status known_model_create(instep_world *world, known_model *model);

// `step` counts from 1. Each rank has gradients of its own.
instep_status known_model_step(known_model *model, int step);

// Compares this rank's weights with what so many steps give in fp64 on the host.
instep_status known_model_verify(known_model *model, int steps, trial *outcome);

void known_model_destroy(known_model *model);

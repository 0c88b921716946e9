// Steps that the library and the reference take side by side.
#pragma once

#include "optimizer/fixture.h"

// What a gradient is like.
typedef enum spectrum {
    RANDOM,
    RANK_ONE,
    HALVING,   // Each singular value is about half of the last.
    POWER_LAW, // The kth is about 1 / k.
    CONSTANT,  // All elements are alike, and so are their rounding errors.
    ZERO,
    NO_GRADIENT,
} spectrum;

typedef struct matrix {
    int64_t rows;
    int64_t columns;
    spectrum gradient;
    int32_t group;
    instep_dtype dtype;

    // The trial's.
    int32_t number;
    void *initial;
    double *momenta;
} matrix;

typedef struct trial {
    instep_optimizer *optimizer;
    matrix matrices[160];
    int count;
    double gradient_size;  // 1 at first.
    double clip_factor;    // The last step's.
    bool checks_only_size; // That a direction is no larger than an orthogonal one, or little.
    uint64_t seed;
} trial;

// With one group that follows "muon". Its buckets are so small that ranks cut most matrices.
trial trial_start(void **state, const setting *settings);

// Its weights are random. A commit must follow.
void trial_add(trial *running, matrix added);

// Gives every matrix its kind of gradient, steps, and compares weights and momenta. Collective.
void trial_step(trial *running);
void trial_end(trial *running);

void trial_commit_and_step(trial *running, int steps);

bool is_on_cuda(void);

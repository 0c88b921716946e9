// L-BFGS in plain fp64, with the textbook's two loops over whole vectors. It shares nothing with
// the library, and is itself checked against PyTorch.
#pragma once

#include "lbfgs/problems.h"
#include "optimizer/fixture.h"

enum { MOST_PAIRS = 100 };

typedef struct vector {
    double at[MOST_WEIGHTS];
} vector;

typedef struct plain_lbfgs {
    const problem *posed;
    double lr, max_iter, max_eval, tolerance_grad, tolerance_change, history_size, strong_wolfe;
    vector weights;
    int64_t evaluations;

    int64_t iterations;
    vector last_move;
    vector last_gradient;
    int pairs; // The oldest first.
    vector steps[MOST_PAIRS + 1];
    vector changes[MOST_PAIRS + 1];
} plain_lbfgs;

// For free().
plain_lbfgs *plain_create(const problem *posed, const setting *settings);

// Returns the loss before the step.
double plain_step(plain_lbfgs *plain);

// Losses that are sums of terms, so that ranks and micro-batches can share them.
#pragma once

#include <stdint.h>

enum { MOST_WEIGHTS = 3300 };

typedef struct problem {
    int64_t size; // Of weights, and of terms.
    double (*start)(int64_t index);
    double (*solution)(int64_t index);
    // Returns one term, and adds its gradient.
    double (*add_term)(const double *weights, int64_t term, double *gradient);
} problem;

extern const problem rosenbrock;    // A chain of six.
extern const problem least_squares; // Large enough for three ranks to cut its tensors.
extern const problem barrier;       // Infinite or NaN unless every weight is positive.

// The terms `share`, `share + shares` and so on. Overwrites `gradient`.
double problem_evaluate(const problem *posed, const double *weights, int share, int shares,
                        double *gradient);

// pytorch_cases.py has the first two as well.
#include "lbfgs/problems.h"

#include <math.h>
#include <string.h>

enum { CHAIN = 6 };

static double one(int64_t index)
{
    (void)index;
    return 1;
}

static double rosenbrock_start(int64_t index)
{
    return index % 2 == 0 ? -0.5 : 1.25;
}

static double rosenbrock_term(const double *weights, int64_t term, double *gradient)
{
    if (term == CHAIN - 1) {
        return 0;
    }
    const double valley = weights[term + 1] - weights[term] * weights[term];
    const double distance = 1 - weights[term];
    gradient[term] -= 400 * valley * weights[term] + 2 * distance;
    gradient[term + 1] += 200 * valley;
    return 100 * valley * valley + distance * distance;
}

const problem rosenbrock = {CHAIN, rosenbrock_start, one, rosenbrock_term};

static double fitted(int64_t index)
{
    return (double)(index % 17 - 8) / 4;
}

// A row ties a weight to one far away, which is likely to be another rank's.
static double least_squares_term(const double *weights, int64_t term, double *gradient)
{
    const int64_t far = (7 * term + 1201) % MOST_WEIGHTS;
    const double own = 1 + (double)(term % 13) / 4;
    const double residual =
        own * (weights[term] - fitted(term)) + 0.5 * (weights[far] - fitted(far));
    gradient[term] += own * residual;
    gradient[far] += 0.5 * residual;
    return residual * residual / 2;
}

const problem least_squares = {MOST_WEIGHTS, one, fitted, least_squares_term};

static double barrier_start(int64_t index)
{
    return 30 + (double)index;
}

// Far from 0 it is almost straight, so L-BFGS overshoots.
static double barrier_term(const double *weights, int64_t term, double *gradient)
{
    gradient[term] += 1 - 1 / weights[term];
    return weights[term] - log(weights[term]);
}

const problem barrier = {4, barrier_start, one, barrier_term};

double problem_evaluate(const problem *posed, const double *weights, int share, int shares,
                        double *gradient)
{
    memset(gradient, 0, posed->size * sizeof *gradient);
    double loss = 0;
    for (int64_t term = share; term < posed->size; term += shares) {
        loss += posed->add_term(weights, term, gradient);
    }
    return loss;
}

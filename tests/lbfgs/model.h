// A problem whose weights are an optimizer's tensors, and the closure that evaluates it.
#pragma once

#include "lbfgs/problems.h"
#include "optimizer/fixture.h"
#include "support/arena.h"

// One element, none, most, and the rest. A frozen tensor follows them.
enum { TENSORS = 4 };

// Who computes what. Either way the reduced loss is the problem's.
typedef enum sharing {
    SHARED_BY_TERMS,
    ALL_ON_LAST_RANK, // The others report nothing, so the reduced gradient's bits are known.
} sharing;

typedef struct model_options {
    const problem *posed;
    const char *rule; // Default: "lbfgs".
    const setting *settings;
    instep_optimizer_options layout; // With the mean, the closure makes up for the division.
    instep_dtype dtypes[2];          // Of the even tensors, and of the odd. Default: fp64.
    bool is_callers; // Unaligned weights below stage 3, and gradients that keep moving.
    sharing sharing;
} model_options;

typedef struct model model;

// Runs before each report. It may fail, or change the micro-batch's `loss` or `gradient`.
typedef instep_status model_hook(model *trained, int micro_batch, int tensor);

struct model {
    model_options options;
    instep_optimizer *optimizer;
    arena arenas[2];
    instep_memory gradients[TENSORS][2];
    int64_t evaluations; // Those begun.
    model_hook *hook;
    bool is_absent[TENSORS];
    double loss;
    double gradient[MOST_WEIGHTS];
    double weights[MOST_WEIGHTS]; // As of the last model_read(), evaluation or step.
};

// It is committed.
model *model_create(model_options options);
void model_destroy(model *trained);

int64_t model_tensor_start(const model *trained, int tensor);
void model_read(model *trained);
void model_write(model *trained);

// Reports the tensor's part of `gradient`.
void model_report(model *trained, int tensor);

instep_closure model_closure;

// These also read the weights. The first returns the loss.
double model_step(model *trained);
instep_status model_try_step(model *trained, double *loss);

// Steps so many times, and asserts that the weights are then the solution.
void assert_solves(model *trained, int steps, double tolerance);

void assert_all_near(const double *got, const double *expected, int64_t count, double tolerance);

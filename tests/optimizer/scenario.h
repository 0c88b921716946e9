// A short training run, drawn from a seed. Each of its events is a pure function of the scenario,
// so any rank can work out what all the others do.
//
// Its gradients add up exactly in fp32, in any order. So every way to run it has the same reduced
// gradient, and must give the same bits.
#pragma once

#include "optimizer/reference.h"

#include <instep/instep.h>

enum { MAX_GROUPS = 3, MAX_TENSORS = 9, NO_STEP = -1 };

typedef enum gradient_home { LIBRARY_HOLDS, CALLER_HOLDS, CALLER_REBINDS } gradient_home;
typedef enum frequency { ALWAYS, SOMETIMES, NEVER } frequency;
typedef enum tuning { DEFAULT_OPTIONS, FIXED_OPTIONS, CHANGING_OPTIONS } tuning;
typedef enum report_order { LAST_FIRST, FIRST_FIRST, SHUFFLED, ALL_AT_ONCE } report_order;

typedef struct scenario_tensor {
    int64_t count;
    int group;
    instep_dtype dtype;
    instep_dtype gradient_dtype;
    bool caller_holds_weights;
    gradient_home gradient_home;
    bool transient; // Its gradient is reported from a buffer that is overwritten at once.
    int weight_skew;
    int gradient_skew;
    frequency has_gradient;
    bool frozen;
    bool tied;      // It is added again, under a second name.
    int first_step; // It is added and committed before this step.
} scenario_tensor;

typedef struct scenario {
    int seed;
    int ranks;
    int steps;
    instep_optimizer_options options;
    bool uneven; // Ranks have different numbers of micro-batches. Not at stage 2.
    report_order order;
    tuning tuning;
    double divisor;
    double max_grad_norm;
    bool skip_nonfinite;
    int spoiled_step;   // One rank's gradients hold a NaN.
    int rewritten_step; // The weights are replaced from outside before it.
    int group_count;
    const reference_rule *rules[MAX_GROUPS];
    int tensor_count;
    scenario_tensor tensors[MAX_TENSORS];
} scenario;

typedef struct micro_batch {
    int step;
    int rank;
    int index;
} micro_batch;

// A gradient is a stretch of scenario_noise(). A run uploads the noise once, and then has no need
// to wait for the device, which would hide races.
typedef struct scenario_gradient {
    bool present;
    bool spoiled; // Its last element is a NaN.
    int64_t start;
} scenario_gradient;

enum { NOISE_STARTS = 4096 };

// Consecutive seeds go through the stages, and through the rules, in turn.
scenario scenario_draw(int seed, int ranks);

reference_group scenario_group(const scenario *script, int group, int step);
int scenario_micro_batches(const scenario *script, int step, int rank);
scenario_gradient scenario_gradient_of(const scenario *script, micro_batch batch, int tensor);

// Which tensor is reported at each turn.
void scenario_order(const scenario *script, micro_batch batch, int order[MAX_TENSORS]);

// Whether the tensor's weights are given before this step: at first, and when they are rewritten.
bool scenario_gives_weights(const scenario *script, int step, int tensor);

// Those weights, for free(). They are exact in bf16, and differ between the ranks.
float *scenario_weights(const scenario *script, int step, int rank, int tensor);

// In [-1, 1), and exact in `dtype`.
float scenario_noise(instep_dtype dtype, int64_t index);

// Takes the same steps with the library and with the reference, and compares them.
#pragma once

#include "adafactor/reference.h"

enum { TRIAL_STEPS = 4, TRIAL_TENSORS = 16 };

typedef enum gradient_pattern {
    PATTERN_EVEN,
    PATTERN_SPREAD, // Rows, and columns, differ by up to 2^28 in size.
    PATTERN_GAPS,   // Many rows and columns are zeros, and so is all of the first step.
    PATTERN_SPIKED, // The first element is 10,000 times the rest.
    PATTERN_LEVEL,  // All are alike, which makes the largest sums.
} gradient_pattern;

typedef enum gradient_home {
    HOME_LIBRARY,
    HOME_UNALIGNED, // The caller's, as are the weights below stage 3.
    HOME_REBOUND,   // A new buffer for each step, which is freed after it.
} gradient_home;

// Steps are counted from 1.
typedef struct trial_tensor {
    int32_t dims;
    int64_t shape[4];
    instep_dtype dtype; // Default: the trial's.
    gradient_pattern pattern;
    gradient_home home;
    int added_after;    // This many steps, in a commit of its own.
    int absent_in_step; // No rank has its gradient.
} trial_tensor;

typedef struct trial {
    instep_dtype dtype;
    instep_optimizer_options layout; // Its size and its reduction are filled in.
    const setting *settings;
    int infinite_in_step; // Which is then skipped.
    const trial_tensor *tensors;
    int tensor_count;
} trial;

#define SHAPE(...) .dims = COUNT_OF(((int64_t[]){__VA_ARGS__})), .shape = {__VA_ARGS__}
#define TENSORS(...)                                                                               \
    .tensors = (const trial_tensor[]){__VA_ARGS__},                                                \
    .tensor_count = COUNT_OF(((const trial_tensor[]){__VA_ARGS__}))

// Returns a hash of the weights and the state. The reduced gradient is the same in any world.
uint64_t trial_run(instep_world *world, const trial *script);

// The two algorithms: how a matrix's gradient becomes its direction, on the rank that has it whole.
#pragma once

#include "shard/methods/shampoo/algebra.h"

enum { LEFT, RIGHT, SIDES };

// A matrix's state. Each side that is preconditioned has a factor, which is the mean of G G' or of
// G'G; and a transform, which is made from that now and then.
enum {
    EXP_AVG,
    EXP_AVG_SQ,
    FACTORS,
    TRANSFORMS = FACTORS + SIDES,
    STATE_ARRAYS = TRANSFORMS + SIDES,
};

typedef struct preconditioned {
    const char *name;
    int64_t shape[SIDES];
    bool has_side[SIDES]; // Neither, for a tensor that the rule's passes update by themselves.
    int32_t rank;

    // On that rank alone.
    instep_memory arrays[STATE_ARRAYS];
    instep_memory direction;
} preconditioned;

// Declares `side`, for those that are preconditioned.
#define EACH_SIDE(matrix)                                                                          \
    for (int side = !(matrix)->has_side[LEFT]; side <= (matrix)->has_side[RIGHT]; side++)

// The first constants of both rules.
typedef struct step_numbers {
    double count; // The steps that have moved the weights, with this one.
    double keep1, gain1, keep2, gain2, scale, guard;
    double factor_keep, factor_gain, factor_correction;
} step_numbers;

typedef struct matrix_step {
    step_numbers numbers;
    // The options. The last two are Shampoo's.
    double frequency;
    double start;
    double eps;
} matrix_step;

typedef instep_status direction_finder(const workbench *bench, const matrix_step *step,
                                       const preconditioned *matrix);

direction_finder shampoo_direction, soap_direction;

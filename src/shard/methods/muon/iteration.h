// The Newton-Schulz iteration, which brings a matrix's singular values close to 1.
#pragma once

#include "shard/methods/matrices/places.h"
#include "shard/methods/muon/products.h"

// Matrices are stored times this, as is `unit` in muon.rule. At a norm of 1, the elements of a
// large one would be subnormal in fp16.
enum { DIRECTION_SCALE = 256 };

// Each turn takes X to (a + b R + c R R) X, where R = X X'.
typedef struct iteration {
    float a, b, c;
    int turns;
} iteration;

// The elements of workspace that each matrix takes.
int64_t iteration_space(int64_t rows, int64_t columns);

// In place. Each matrix has a norm of at most DIRECTION_SCALE, and none is empty.
instep_status iteration_run(const multiplier *tools, iteration settings, matrix_batch matrices,
                            instep_memory workspace);

// Which rank works on which matrix. This is pure arithmetic, so all ranks come to one answer.
#pragma once

#include "base/status.h"

#include <stdint.h>

enum { UNDEALT = -1 };

typedef struct dealt_matrix {
    int64_t rows;
    int64_t columns;
    double cost;
    int32_t tensor; // No two have the same.
    int32_t group;
    int32_t home; // The rank to which the least of it would have to travel.
    int32_t rank; // The answer. Unless it is UNDEALT at first, the matrix stays there.
} dealt_matrix;

// Gives each matrix a rank. No rank would be done with its cheapest new matrix sooner, were that
// added to another's. `marks` give the ranks' speeds, as in plan_options. Sorts the matrices by
// rank, and within that by falling cost, shape and group.
instep_status deal_matrices(dealt_matrix *matrices, int32_t count, int ranks, const double *marks);

static inline bool have_one_shape(const dealt_matrix *a, const dealt_matrix *b)
{
    return a->rows == b->rows && a->columns == b->columns;
}

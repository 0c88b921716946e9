// Finding a row's largest element.
#ifndef OPS_ARGMAX_H
#define OPS_ARGMAX_H

#include "ops/layout.h"

// The order is total, so the winner does not depend on who meets whom first.
FUNCTION i64 better_column(GLOBAL const float *row, i64 a, i64 b)
{
    const float at_a = row[a];
    const float at_b = row[b];
    if (at_a == at_b || (is_nan(at_a) && is_nan(at_b))) {
        return a < b ? a : b;
    }
    return at_a > at_b || is_nan(at_a) ? a : b;
}

// Among column 0 and every `stride`th from `first`.
FUNCTION i64 best_column(GLOBAL const float *row, i64 first, i64 columns, i64 stride)
{
    i64 best = 0;
    for (i64 column = first; column < columns; column += stride) {
        best = better_column(row, best, column);
    }
    return best;
}

#endif

// The maths of the element-wise operations.
#ifndef OPS_ELEMENTWISE_H
#define OPS_ELEMENTWISE_H

#include "ops/layout.h"

enum { COPY, SCALE, RELU, RELU_BACKWARD, ADD_TO_ROWS };

typedef struct elementwise_parameters {
    i64 count;
    i64 right_count; // For ADD_TO_ROWS the right operand is one row, and repeats.
    float factor;
} elementwise_parameters;

// `operation` is a constant, so the other cases, and the load of an unused operand, fall away.
// The comparisons are false for a NaN, which therefore is never hidden.
FUNCTION float apply(int operation, float left, float right, float factor)
{
    switch (operation) {
    case SCALE:
        return left * factor;
    case RELU:
        return left < 0 ? 0 : left;
    case RELU_BACKWARD:
        return left <= 0 ? 0 : right;
    case ADD_TO_ROWS:
        return left + right;
    default:
        return left;
    }
}

#endif

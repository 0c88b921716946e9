// The maths of the element-wise operations.
#ifndef OPS_ELEMENTWISE_H
#define OPS_ELEMENTWISE_H

#include "ops/layout.h"

enum { COPY, SCALE, TIMES_SCALAR, RELU, RELU_BACKWARD, ADD_TO_ROWS };

typedef struct elementwise_parameters {
    i64 count;
    i64 right_count; // For ADD_TO_ROWS the right operand is one row, and repeats.
    float factor;
} elementwise_parameters;

// Cuts toward zero, and sets the last bit if anything was cut. The result is on the same side of
// every 16-bit tie as `value`, which rounding to nearest would not be.
FUNCTION float round_to_odd(double value)
{
    const float nearest = (float)value;
    const bool went_outward = value < 0 ? nearest < value : nearest > value;
    return bits_float((float_bits(nearest) - went_outward) | (nearest != value));
}

// Every cast goes through fp32. Only an fp64 can lose anything on the way.
FUNCTION float load_element(int source, int target, GLOBAL const void *array, i64 index)
{
    if (source != FP64) {
        return load_float(source, array, index);
    }
    const double value = ((GLOBAL const double *)array)[index];
    return is_half(target) ? round_to_odd(value) : (float)value;
}

FUNCTION void store_element(int target, GLOBAL void *array, i64 index, float value)
{
    if (target == FP64) {
        ((GLOBAL double *)array)[index] = value;
    } else {
        store_float(target, array, index, value);
    }
}

// `operation` is a constant, so the other cases, and the load of an unused operand, fall away.
// The comparisons are false for a NaN, which therefore is never hidden.
FUNCTION float apply(int operation, float left, float right, float factor)
{
    switch (operation) {
    case SCALE:
        return left * factor;
    case TIMES_SCALAR:
        return left * right;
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

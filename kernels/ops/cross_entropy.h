// The maths of softmax cross-entropy. A function with a `first` and a `stride` covers only those
// columns of the row, so that threads can share it.
#ifndef OPS_CROSS_ENTROPY_H
#define OPS_CROSS_ENTROPY_H

#include "ops/index_fault.h"
#include "ops/layout.h"

typedef struct cross_entropy_parameters {
    matrix_layout layout;
    float scale;
    i32 wants_gradient;
} cross_entropy_parameters;

// A logit's probability is exp(logit - peak) / sum. With the row's peak taken off, none overflows.
typedef struct softmax {
    float peak;
    float sum;
} softmax;

#define NOT_A_NUMBER bits_float(BF16_NAN << 16)

// It passes over a NaN, which then spoils the sum.
FUNCTION float raise_peak(float peak, float value)
{
    return value > peak ? value : peak;
}

FUNCTION float largest(GLOBAL const float *logits, i64 first, i64 columns, i64 stride)
{
    float peak = -bits_float(FP32_INFINITY);
    for (i64 column = first; column < columns; column += stride) {
        peak = raise_peak(peak, logits[column]);
    }
    return peak;
}

FUNCTION float sum_exponentials(GLOBAL const float *logits, i64 first, i64 columns, i64 stride,
                                float peak)
{
    float sum = 0;
    for (i64 column = first; column < columns; column += stride) {
        sum += exponential(logits[column] - peak);
    }
    return sum;
}

FUNCTION float row_loss(GLOBAL const float *logits, i64 row, i64 columns, i64 label,
                        softmax distribution, GLOBAL index_fault *fault)
{
    if (!is_in_range(label, columns)) {
        note_fault(fault, FAULT_OF_CROSS_ENTROPY, row, label, columns);
        return NOT_A_NUMBER;
    }
    return logarithm(distribution.sum) + (distribution.peak - logits[label]);
}

FUNCTION void write_gradient(GLOBAL const float *logits, i64 first, i64 columns, i64 stride,
                             i64 label, softmax distribution, float scale, GLOBAL float *gradient)
{
    const float factor = is_in_range(label, columns) ? scale : NOT_A_NUMBER;
    for (i64 column = first; column < columns; column += stride) {
        const float share = exponential(logits[column] - distribution.peak) / distribution.sum;
        gradient[column] = factor * (column == label ? share - 1 : share);
    }
}

#endif

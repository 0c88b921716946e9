// The operations on rows, for every backend. Each has the same steps: summarize parts of a row,
// merge the summaries, work out the row's factors from that, and with them each element's result.
#ifndef OPS_TRANSFORMER_MATHS_H
#define OPS_TRANSFORMER_MATHS_H

#include "ops/index_fault.h"
#include "ops/transformer/rows.h"

//                     a        b                 c                   sum             dot
// SOFTMAX             input                                          exp(a - peak)
// SOFTMAX_BACKWARD    output   output_gradient                                       a b
// RMS_NORM            input                                          a a
// RMS_NORM_BACKWARD   input    output_gradient   residual_gradient   a a             a b weight
// CROSS_ENTROPY       logits                                         exp(a - peak)
typedef struct column {
    float a;
    float b;
    float c;
    float weight;
} column;

typedef struct summary {
    float peak;
    float sum;
    float dot;
} summary;

typedef struct factors {
    float scale;
    float shift;
} factors;

enum { IGNORED_LABEL = -100 };

// Peaks start here. From minus infinity, a part that holds nothing else would sum to NaN.
#define LOWEST_PEAK (-0x1.fffffep127F)
#define NOT_A_NUMBER bits_float(BF16_NAN << 16)

FUNCTION bool has_peak(int operation)
{
    return operation == SOFTMAX || operation == CROSS_ENTROPY;
}

FUNCTION bool has_dot(int operation)
{
    return operation == SOFTMAX_BACKWARD || operation == RMS_NORM_BACKWARD;
}

FUNCTION bool has_weight(int operation)
{
    return operation == RMS_NORM || operation == RMS_NORM_BACKWARD;
}

// exp(value - peak). With 16-bit elements, expf() would take longer than the memory does. The
// hardware's own is good to about 1e-6.
FUNCTION float share(float value, float peak)
{
#if defined(__CUDA_ARCH__) && TYPE != FP32
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"((value - peak) * 1.442695041F));
    return power;
#else
    return exponential(value - peak);
#endif
}

FUNCTION summary empty_summary(void)
{
    const summary empty = {LOWEST_PEAK, 0, 0};
    return empty;
}

// The peak must be that of the whole part by now. It has passed over any NaN, which spoils the sum.
FUNCTION void note_column(int operation, column at, summary *part)
{
    if (operation != SOFTMAX_BACKWARD) {
        part->sum += has_peak(operation) ? share(at.a, part->peak) : at.a * at.a;
    }
    if (has_dot(operation)) {
        part->dot += at.a * (has_weight(operation) ? at.b * at.weight : at.b);
    }
}

FUNCTION void raise_peak(int operation, float peak, summary *part)
{
    if (has_peak(operation)) {
        part->sum *= share(part->peak, peak);
        part->peak = peak;
    }
}

FUNCTION summary merge(int operation, summary one, summary other)
{
    const float peak = greater_number(one.peak, other.peak);
    raise_peak(operation, peak, &one);
    raise_peak(operation, peak, &other);
    one.sum += other.sum;
    one.dot += other.dot;
    return one;
}

// Only cross-entropy has a `label`.
FUNCTION factors find_factors(int operation, summary row, i64 columns, float scalar, i64 label)
{
    factors found = {0, row.peak};
    if (operation == SOFTMAX) {
        found.scale = row.sum == 0 ? 0 : 1 / row.sum;
    } else if (operation == CROSS_ENTROPY && label != IGNORED_LABEL) {
        found.scale = is_in_range(label, columns) ? scalar / row.sum : NOT_A_NUMBER;
    } else if (operation == SOFTMAX_BACKWARD) {
        found.shift = row.dot;
    } else if (has_weight(operation)) {
        found.scale = 1 / square_root(row.sum / (float)columns + scalar);
        found.shift = row.dot / (float)columns * found.scale * found.scale;
    }
    return found;
}

// Cross-entropy's is right for all columns but the label's: see label_slope().
FUNCTION float result(int operation, column at, factors row)
{
    switch (operation) {
    case SOFTMAX:
        return share(at.a, row.shift) * row.scale;
    case SOFTMAX_BACKWARD:
        return at.a * (at.b - row.shift);
    case RMS_NORM:
        return at.a * row.scale * at.weight;
    case RMS_NORM_BACKWARD:
        return (at.b * at.weight - at.a * row.shift) * row.scale + at.c;
    default:
        return row.scale == 0 ? 0 : share(at.a, row.shift) * row.scale;
    }
}

FUNCTION float weight_slope(column at, factors row)
{
    return at.b * (at.a * row.scale);
}

// ---- Cross-entropy

// A row's label, and its logit, which must be read before a gradient can replace it.
typedef struct target {
    i64 label;
    float logit;
} target;

// A label's first and last words. Loading them needs no test of its type, and so no wait.
typedef struct label_words {
    i32 first;
    i32 last;
} label_words;

FUNCTION label_words load_label(int type, GLOBAL const void *labels, i64 row)
{
    GLOBAL const i32 *words = (GLOBAL const i32 *)labels + (type == INT64 ? 2 * row : row);
    const label_words loaded = {words[0], words[type == INT64]};
    return loaded;
}

FUNCTION i64 to_label(int type, label_words loaded)
{
    return type == INT64 ? (i64)((u64)loaded.last << 32 | (u32)loaded.first) : loaded.first;
}

FUNCTION float find_loss(target wanted, summary whole, i64 row, i64 columns,
                         GLOBAL index_fault *fault)
{
    if (wanted.label == IGNORED_LABEL) {
        return 0;
    }
    if (!is_in_range(wanted.label, columns)) {
        note_fault(fault, FAULT_OF_CROSS_ENTROPY, row, wanted.label, columns);
        return NOT_A_NUMBER;
    }
    return logarithm(whole.sum) + (whole.peak - wanted.logit);
}

FUNCTION float label_slope(target wanted, summary whole, float scale)
{
    return (share(wanted.logit, whole.peak) / whole.sum - 1) * scale;
}

// ---- RoPE

FUNCTION void turn_pair(float cosine, float sine, float *first, float *second)
{
    const float turned = *first * cosine - *second * sine;
    *second = *first * sine + *second * cosine;
    *first = turned;
}

#endif

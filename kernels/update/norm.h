// A global norm that does not depend on the layout, and what is decided from it.
//
// Each block's squares are added in fp32, in one fixed order. The blocks' sums are then added
// exactly: a sum's significand goes, as an integer, into the bin for its exponent. A bin spans
// eight powers of two, which leaves room in 64 bits for 2^32 blocks.
#ifndef UPDATE_NORM_H
#define UPDATE_NORM_H

#include "update/tables.h"

enum { BIN_SPAN = 8, BIN_INFINITE = TALLY_BINS - 2, BIN_NAN = TALLY_BINS - 1 };

typedef struct deposit {
    u32 bin;
    u64 amount;
} deposit;

// The fixed order. Lane l of 32 takes elements 4l to 4l + 3 of each row of 128. It adds each of its
// four columns from the top down, and then these sums like this. The lanes are added by halving.
FUNCTION float add_columns(const float *sums)
{
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// `squares` is the sum for the `count` gradients of a block.
FUNCTION deposit deposit_for(float squares, int type, GLOBAL const void *gradients, int count)
{
    u32 extra_exponent = 0;
    // The square of a finite gradient can overflow. That is rare enough for one thread to handle.
    if (float_bits(squares) == FP32_INFINITY) {
        double wide = 0;
        for (int i = 0; i < count && wide < bits_float(FP32_INFINITY); i++) {
            const double gradient = load_float(type, gradients, i);
            wide += gradient * gradient;
        }
        squares = (float)(wide * 0x1p-140);
        extra_exponent = 140;
    }
    const u32 bits = float_bits(squares) & 0x7fffffffU;
    deposit result = {bits == FP32_INFINITY ? (u32)BIN_INFINITE : (u32)BIN_NAN, 1};
    if (bits < FP32_INFINITY) {
        const bool normal = bits >> 23 != 0;
        const u32 exponent = (normal ? bits >> 23 : 1) + extra_exponent;
        const u64 significand = (bits & 0x7fffffU) | (normal ? 0x800000U : 0);
        result.bin = exponent / BIN_SPAN;
        result.amount = significand << exponent % BIN_SPAN;
    }
    return result;
}

// Adds up one bin's copies, and empties them for the next step.
FUNCTION u64 collect_bin(GLOBAL u64 *tally, u32 bin)
{
    u64 total = 0;
    for (u32 copy = 0; copy < TALLY_COPIES; copy++) {
        total += tally[copy * TALLY_BINS + bin];
    }
    for (u32 copy = 0; copy < TALLY_COPIES; copy++) {
        tally[copy * TALLY_BINS + bin] = 0;
    }
    return total;
}

FUNCTION double norm_of(SHARED_POINTER const u64 *bins)
{
    if (bins[BIN_NAN] > 0 || bins[BIN_INFINITE] > 0) {
        return bins[BIN_NAN] > 0 ? bf16_to_float(BF16_NAN) : bits_float(FP32_INFINITY);
    }
    double squares = 0;
    for (int bin = BIN_INFINITE - 1; bin >= 0; bin--) {
        squares = squares * (1 << BIN_SPAN) + (double)bins[bin];
    }
    // A significand with the biased exponent e counts 2^(e - 150).
    return square_root(squares * 0x1p-150);
}

FUNCTION void decide_step(SHARED_POINTER const u64 *bins, GLOBAL const u64 *tally,
                          GLOBAL const step_settings *settings, GLOBAL verdict *result)
{
    const double parts = settings->takes_mean ? (double)tally[TALLY_MICRO_BATCHES] : 1;
    const double divisor = parts * settings->divisor;
    const double norm = settings->measures_norm ? norm_of(bins) / divisor : -1;
    const bool clips = settings->max_grad_norm < bits_float(FP32_INFINITY);
    const double ratio = clips ? settings->max_grad_norm / (norm + 1e-6) : 1;
    result->gradient_norm = norm;
    result->clip_factor = ratio > 1 ? 1 : ratio; // A NaN stays, as in PyTorch.
    result->gradient_factor = result->clip_factor / divisor;

    result->applies = false;
    result->alarm = ALARM_NONE;
    if (tally[TALLY_FINGERPRINTS] != settings->fingerprints) {
        result->mismatched_steps++;
        result->alarm = ALARM_MISMATCH;
    } else if (settings->skip_nonfinite != 0 && bins[BIN_NAN] + bins[BIN_INFINITE] > 0) {
        result->skipped_steps++;
        result->skips_in_a_row++;
        if ((double)result->skips_in_a_row >= settings->max_skips) {
            result->alarm = ALARM_SKIPS;
        }
    } else {
        result->applies = true;
        result->steps++;
        result->skips_in_a_row = 0;
    }
}

#endif

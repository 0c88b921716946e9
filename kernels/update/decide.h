// What is decided from the tally: whether to skip, the gradient's factor, and the next loss scale.
#ifndef UPDATE_DECIDE_H
#define UPDATE_DECIDE_H

#include "update/norm.h"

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

FUNCTION double global_norm(SHARED_POINTER const u64 *bins)
{
    double squares = 0;
    for (int bin = TALLY_BINS - 1; bin >= 0; bin--) {
        squares = add_bin(squares, bin, bins[bin]);
    }
    return square_root(squares);
}

FUNCTION void rescale_loss(const step_settings *settings, bool overflowed, loss_scaler *scaler)
{
    if (!overflowed && ++scaler->clean_steps < settings->growth_interval) {
        return;
    }
    // Under the least, gradients would quietly become 0. Above the most, which is more than fp16
    // can need, their squares would overflow. A scale that was started beyond either goes no
    // further.
    const double least = settings->min_scale < scaler->scale ? settings->min_scale : scaler->scale;
    const double most = scaler->scale > 0x1p48 ? scaler->scale : 0x1p48;
    const double scale =
        scaler->scale * (overflowed ? settings->backoff_factor : settings->growth_factor);
    scaler->scale = (float)(scale < least ? least : scale > most ? most : scale);
    scaler->clean_steps = 0;
}

FUNCTION void count_step(const step_settings *settings, bool is_finite, loss_scaler *scaler,
                         verdict *result)
{
    const bool scales = settings->loss_scaling != 0;
    if (scales) {
        rescale_loss(settings, !is_finite, scaler);
    }
    result->applies = is_finite || (!scales && settings->skip_nonfinite == 0);
    if (result->applies) {
        result->steps++;
        result->skips_in_a_row = 0;
        return;
    }
    result->skipped_steps++;
    if ((double)++result->skips_in_a_row >= settings->max_skips) {
        result->alarm = ALARM_SKIPS;
    }
}

// Returns the first tensor that is marked as not finite, and clears the marks: one rank does not
// send its census again unless it changes. This is rare enough for one thread to do.
FUNCTION i64 collect_marks(GLOBAL u64 *tally, u32 tensors)
{
    i64 first = NO_TENSOR;
    for (i64 tensor = (i64)tensors - 1; tensor >= 0; tensor--) {
        if (tally[TALLY_GRADIENTS + tensor] >= NOT_FINITE_MARK) {
            tally[TALLY_GRADIENTS + tensor] %= NOT_FINITE_MARK;
            first = tensor;
        }
    }
    return first;
}

// `census` has the tally's entries from TALLY_MICRO_BATCHES up to TALLY_GRADIENTS.
FUNCTION void decide_step(SHARED_POINTER const u64 *bins, const u64 *census, GLOBAL u64 *tally,
                          const step_settings *settings, decide_launch launch, loss_scaler *scaler,
                          verdict *result)
{
    const double parts = settings->takes_mean && census[0] > 0 ? (double)census[0] : 1;
    const double divisor = parts * settings->divisor * scaler->scale;
    const double norm = settings->measures_norm ? global_norm(bins) / divisor : -1;
    const bool clips = !launch.is_probe && settings->max_grad_norm < bits_float(FP32_INFINITY);
    const double ratio = clips ? settings->max_grad_norm / (norm + 1e-6) : 1;
    result->gradient_norm = norm;
    result->clip_factor = ratio > 1 ? 1 : ratio; // A NaN stays, as in PyTorch.
    result->gradient_factor = result->clip_factor / divisor;

    const bool is_finite = bins[BIN_NAN] + bins[BIN_INFINITE] == 0;
    const i64 first_not_finite = is_finite ? NO_TENSOR : collect_marks(tally, launch.tensors);
    result->alarm = ALARM_NONE;
    const u64 announced = census[TALLY_ANNOUNCED - TALLY_MICRO_BATCHES];
    if (census[TALLY_FINGERPRINTS - TALLY_MICRO_BATCHES] != settings->fingerprints ||
        (announced != 0 && announced != census[0] + 1)) {
        result->applies = false;
        result->mismatched_steps++;
        result->alarm = ALARM_MISMATCH;
    } else if (launch.is_probe) {
        result->applies = is_finite;
    } else {
        count_step(settings, is_finite, scaler, result);
        if (!result->applies) {
            result->last_skip = result->steps + result->skipped_steps + result->mismatched_steps;
            result->first_not_finite = first_not_finite;
        }
    }
}

#endif

// The forward transform of one line of complex numbers, on the host.
#pragma once

#include "single/ops/fft/fft.h"

typedef struct wide_complex {
    double real, imaginary;
} wide_complex;

// Threads share it.
typedef struct line_plan {
    int64_t length;
    int64_t scratch_count; // Of the numbers that a thread needs, with the line as the first.
    // Gives the result's place in `scratch`.
    const wide_complex *(*transform)(const struct line_plan *plan, wide_complex *scratch);
    void *tables;
} line_plan;

// KISS FFT, in fp32. It leaves a plan's `transform` null for a length that it would be slow at.
instep_status plan_line_by_kissfft(workspace *room, line_plan *plan);

// In fp64, for any length.
instep_status plan_line_by_halving(workspace *room, line_plan *plan);

// From the sums of squares to the variances and the factors, a line at a time. Every rank does all
// of it. The arithmetic is in fp64 for both types.
#ifndef ADAFACTOR_LINES_H
#define ADAFACTOR_LINES_H

#include "adafactor/tables.h"

// One stack's part of the arrays. The peaks lie where the factors will, and each matrix's mean
// where the sums did.
typedef struct line_arrays {
    GLOBAL void *variances;
    GLOBAL void *factors;
    GLOBAL u64 *sums;
    bool is_fp64;
} line_arrays;

FUNCTION double load_line(line_arrays arrays, i64 line)
{
    return arrays.is_fp64 ? ((GLOBAL const double *)arrays.variances)[line]
                          : ((GLOBAL const float *)arrays.variances)[line];
}

FUNCTION void store_line(bool is_fp64, GLOBAL void *array, i64 line, double value)
{
    if (is_fp64) {
        ((GLOBAL double *)array)[line] = value;
    } else {
        ((GLOBAL float *)array)[line] = (float)value;
    }
}

FUNCTION double mean_square(GLOBAL const matrix_stack *stack, line_arrays arrays, i64 line)
{
    const u32 peak = ((GLOBAL const u32 *)arrays.factors)[line];
    if (is_out_of_range(peak, arrays.is_fp64)) {
        return peak_value(peak, arrays.is_fp64) * peak_value(peak, arrays.is_fp64);
    }
    GLOBAL const u64 *words = arrays.sums + line * stack->words;
    const double rest = arrays.is_fp64 ? (double)(i64)words[1] * two_to_the(-LOW_BITS) : 0;
    const double scaled = ((double)(i64)words[0] + rest) * two_to_the(-WORD_BITS);

    const bool is_row = line < stacked_rows(stack);
    const int headroom = is_row ? stack->row_headroom : stack->column_headroom;
    const double size = two_to_the(-scale_exponent(peak, arrays.is_fp64, headroom));
    return scaled / (double)(is_row ? stack->columns : stack->rows) * size * size;
}

FUNCTION void blend_line(GLOBAL const matrix_stack *stack, line_arrays arrays, double gain,
                         i64 line)
{
    const double blended =
        (1 - gain) * load_line(arrays, line) + gain * mean_square(stack, arrays, line);
    store_line(arrays.is_fp64, arrays.variances, line, blended);
}

// The rows' variances have the same mean as the columns', so one thread adds up whichever are
// fewer.
FUNCTION void average_matrix(GLOBAL const matrix_stack *stack, line_arrays arrays, double least,
                             i64 matrix)
{
    const bool is_wide = stack->rows <= stack->columns;
    const i64 first = is_wide ? matrix * stack->rows : column_line(stack, matrix, 0);
    const i64 count = is_wide ? stack->rows : stack->columns;
    double sum = 0;
    for (i64 i = 0; i < count; i++) {
        sum += load_line(arrays, first + i);
    }
    const double mean = sum / (double)count;
    arrays.sums[matrix] = double_bits(mean < least ? least : mean);
}

// An element's estimate is its row's variance times its column's, over the mean. The two factors
// multiply to one over its root. They go where update/tables.h wants a FACTORED array's.
FUNCTION void write_factor(GLOBAL const matrix_stack *stack, line_arrays arrays, i64 line)
{
    const i64 column = line - stacked_rows(stack);
    const bool is_row = column < 0;
    const i64 matrix = is_row ? line / stack->rows : column / stack->columns;
    const i64 place = is_row ? line + matrix * stack->columns : column + (matrix + 1) * stack->rows;
    const double mean = is_row ? bits_double(arrays.sums[matrix]) : 1;
    store_line(arrays.is_fp64, arrays.factors, place,
               square_root(mean) / square_root(load_line(arrays, line)));
}

// One thread's work, in the launch's group `group`.
FUNCTION void line_thread(u32 phase, GLOBAL const matrix_stack *stack,
                          GLOBAL const coefficients *constants, GLOBAL void *variances,
                          GLOBAL void *factors, GLOBAL void *sums, i64 group, int thread)
{
    const i64 index = (group - stack->first_line_group) * LINE_THREADS + thread;
    if (!constants->active ||
        index >= (phase == PHASE_MEANS ? stack->matrices : line_count(stack))) {
        return;
    }
    const line_arrays arrays = {(GLOBAL u32 *)variances + stack->first_word,
                                (GLOBAL u32 *)factors + stack->first_word,
                                (GLOBAL u64 *)sums + stack->first_word, stack->words == 2};
    if (phase == PHASE_BLEND) {
        blend_line(stack, arrays, constants->wide[VALUE_GAIN], index);
    } else if (phase == PHASE_MEANS) {
        average_matrix(stack, arrays, constants->wide[VALUE_LEAST], index);
    } else {
        write_factor(stack, arrays, index);
    }
}

#endif

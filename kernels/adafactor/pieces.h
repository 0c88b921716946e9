// What a sweep does with a piece of a line. Compiled for a REAL_TYPE.
#ifndef ADAFACTOR_PIECES_H
#define ADAFACTOR_PIECES_H

#include "adafactor/tables.h"
#include "update/wrappers.h"

// A square below 1 is cut into two digits. Adding COARSE rounds it to the first, which can then be
// read from the sum's last bits; adding FINE does the same for what is left. Unlike a conversion to
// 64-bit integers, this is fast on every GPU and in every CPU's vectors.
#if REAL_TYPE == FP64
typedef u64 digit;
typedef i64 signed_digit;
#define COARSE 0x1.8p8
#define FINE 0x1.8p-14
#define bits_of_real double_bits
#else
typedef u32 digit;
typedef i32 signed_digit;
#define COARSE 0x1.8p1F
#define FINE 0x1.8p-21F
#define bits_of_real float_bits
#endif

// This rank's elements of a stack's gradient, and where their lines' results go.
typedef struct sweep {
    GLOBAL const matrix_stack *stack;
    GLOBAL const char *gradients;
    i64 begin; // In the whole tensor.
    i64 count;
    real factor;
    real limit;
    GLOBAL u32 *peaks;
    GLOBAL u64 *sums;
} sweep;

typedef struct tile {
    i64 row; // In the whole stack.
    i64 column;
    int height;
    int width;
} tile;

FUNCTION sweep sweep_of(GLOBAL const matrix_stack *stack, GLOBAL const segment *part,
                        GLOBAL const coefficients *constants, GLOBAL const char *gradients,
                        GLOBAL void *peaks, GLOBAL void *sums)
{
    const sweep result = {
        stack,
        gradients,
        part->begin,
        part->count,
        REAL_VALUES(constants)[VALUE_GRADIENT_FACTOR],
        REAL_VALUES(constants)[VALUE_GRADIENT_LIMIT],
        (GLOBAL u32 *)peaks + stack->first_word,
        (GLOBAL u64 *)sums + stack->first_word,
    };
    return result;
}

FUNCTION int at_most(int most, i64 count)
{
    return count < most ? (int)count : most;
}

FUNCTION tile tile_of(GLOBAL const matrix_stack *stack, u32 number)
{
    const u32 index = number - stack->first_tile;
    const i64 row = stack->first_row + (i64)(index / stack->tiles_across) * stack->tile_rows;
    const i64 column = (i64)(index % stack->tiles_across) * stack->tile_columns;
    const tile result = {row, column, at_most((int)stack->tile_rows, stacked_rows(stack) - row),
                         at_most((int)stack->tile_columns, stack->columns - column)};
    return result;
}

// The size of the gradient that the rule sees. A NaN stays.
FUNCTION real magnitude(const sweep *job, real gradient)
{
    const real size = bits_real(REAL_TYPE, bits_of_real(gradient * job->factor) << 1 >> 1);
    return size > job->limit ? job->limit : size;
}

FUNCTION u32 higher_peak(u32 peak, real size)
{
    const u32 bits = (u32)(bits_of_real(size) >> (8 * sizeof(real) - 32));
    return bits > peak ? bits : peak;
}

FUNCTION real scale_for(u32 peak, int headroom)
{
    return (real)two_to_the(scale_exponent(peak, REAL_TYPE == FP64, headroom));
}

FUNCTION void add_square(real scaled, digit *high, digit *low)
{
    const real square = scaled * scaled;
    const real rounded = square + COARSE;
    const real rest = square - (rounded - COARSE);
    *high += bits_of_real(rounded) - bits_of_real(COARSE);
    *low += bits_of_real(rest + FINE) - bits_of_real(FINE);
}

FUNCTION void deposit_digits(const sweep *job, i64 line, digit high, digit low)
{
    const u64 rest = (u64)(i64)(signed_digit)low;
    if (REAL_TYPE == FP64) {
        atomic_add_u64(job->sums + 2 * line, (u64)high);
        atomic_add_u64(job->sums + 2 * line + 1, rest);
    } else {
        atomic_add_u64(job->sums + line, ((u64)high << LOW_BITS) + rest);
    }
}

// Adds to a line's peak or sums, from `count` of its magnitudes that lie `stride` apart.
FUNCTION void sweep_piece(u32 phase, const sweep *job, i64 line, int headroom,
                          SHARED_POINTER const real *sizes, int stride, int count)
{
    if (phase == PHASE_PEAKS) {
        u32 peak = 0;
        for (int i = 0; i < count; i++, sizes += stride) {
            peak = higher_peak(peak, *sizes);
        }
        atomic_max_u32(job->peaks + line, peak);
        return;
    }
    const real scale = scale_for(job->peaks[line], headroom);
    digit high = 0;
    digit low = 0;
    for (int i = 0; i < count; i++, sizes += stride) {
        add_square(*sizes * scale, &high, &low);
    }
    deposit_digits(job, line, high, low);
}

#endif

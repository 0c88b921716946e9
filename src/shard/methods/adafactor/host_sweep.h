// The CPU's twin of adafactor/sweep.cl, for one REAL_TYPE. It goes through a tile a row at a time,
// and keeps the columns' results side by side, so that all of its loops can be vectorised.
#pragma once

#include "base/arithmetic.h"
#include "shard/methods/adafactor/kernels.h"
#include "single/runtime/host_kernel.h"

#include "adafactor/pieces.h"

enum { CACHE_LINE = 64, ROWS_AHEAD = 2 };

// Of a tile's columns, in one matrix.
typedef struct column_results {
    _Alignas(CACHE_LINE) u32 peaks[HOST_TILE_SIDE];
    real scales[HOST_TILE_SIDE];
    digit high[HOST_TILE_SIDE];
    digit low[HOST_TILE_SIDE];
} column_results;

FUNCTION void load_sizes(const sweep *job, int type, i64 index, int count, real *restrict sizes)
{
    for (int i = 0; i < count; i++) {
        sizes[i] = magnitude(job, load_real(type, job->gradients, index + i));
    }
}

// A loop for each type.
FUNCTION void load_row(const sweep *job, i64 index, int count, real *restrict sizes)
{
    const u32 type = job->stack->gradient_type;
    if (type == BF16 && REAL_TYPE == FP32) {
        load_sizes(job, BF16, index, count, sizes);
    } else if (type == FP16 && REAL_TYPE == FP32) {
        load_sizes(job, FP16, index, count, sizes);
    } else {
        load_sizes(job, REAL_TYPE, index, count, sizes);
    }
}

// A tile's rows are too short, and too far apart, for the processor to see the next one coming.
FUNCTION void prefetch_row(const sweep *job, i64 index, int width)
{
    const i64 size = format_size((int)job->stack->gradient_type);
    const i64 end = smaller(index + width, job->count) * size;
    for (i64 byte = index * size; byte < end; byte += CACHE_LINE) {
        __builtin_prefetch(job->gradients + byte);
    }
}

FUNCTION void sweep_row(u32 phase, const sweep *job, tile area, i64 row, column_results *columns)
{
    const i64 index = row * job->stack->columns + area.column - job->begin;
    const int first = at_most(area.width, larger(-index, 0));
    const int end = at_most(area.width, larger(job->count - index, 0));
    if (first >= end) {
        return;
    }
    _Alignas(CACHE_LINE) real sizes[HOST_TILE_SIDE];
    load_row(job, index + first, end - first, sizes + first);
    prefetch_row(job, index + first + ROWS_AHEAD * job->stack->columns, end - first);
    if (phase == PHASE_PEAKS) {
        for (int i = first; i < end; i++) {
            columns->peaks[i] = higher_peak(columns->peaks[i], sizes[i]);
        }
    } else {
        for (int i = first; i < end; i++) {
            add_square(sizes[i] * columns->scales[i], &columns->high[i], &columns->low[i]);
        }
    }
    sweep_piece(phase, job, row, job->stack->row_headroom, sizes + first, 1, end - first);
}

// The part of a tile that lies in one matrix.
FUNCTION void sweep_matrix(u32 phase, const sweep *job, tile area, i64 matrix)
{
    const matrix_stack *stack = job->stack;
    const i64 first_line = column_line(stack, matrix, area.column);
    const bool finds_peaks = phase == PHASE_PEAKS;
    column_results columns;
    for (int i = 0; i < area.width; i++) {
        columns.peaks[i] = finds_peaks ? 0 : job->peaks[first_line + i];
        columns.scales[i] = scale_for(columns.peaks[i], stack->column_headroom);
        columns.high[i] = 0;
        columns.low[i] = 0;
    }
    const i64 end = smaller(area.row + area.height, (matrix + 1) * stack->rows);
    for (i64 row = larger(area.row, matrix * stack->rows); row < end; row++) {
        sweep_row(phase, job, area, row, &columns);
    }
    for (int i = 0; i < area.width; i++) {
        if (finds_peaks) {
            atomic_max_u32(job->peaks + first_line + i, columns.peaks[i]);
        } else {
            deposit_digits(job, first_line + i, columns.high[i], columns.low[i]);
        }
    }
}

FUNCTION void sweep_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const adafactor_launch *parameters = launch->parameters;
    const u32 *owners = launch->memory[0];
    for (int64_t group = first; group < end; group++) {
        const u32 number = parameters->first_tile + (u32)group;
        const matrix_stack *stack = (const matrix_stack *)launch->memory[1] + owners[number];
        const segment *part = (const segment *)launch->memory[2] + stack->tensor;
        const coefficients *constants = (const coefficients *)launch->memory[3] + stack->tensor;
        if (!constants->active) {
            continue;
        }
        const sweep job =
            sweep_of(stack, part, constants, host_address(part->arrays[ARRAY_GRADIENT]),
                     launch->memory[4], launch->memory[5]);
        const tile area = tile_of(stack, number);
        const i64 end_matrix = divide_up(area.row + area.height, stack->rows);
        for (i64 matrix = area.row / stack->rows; matrix < end_matrix; matrix++) {
            sweep_matrix(parameters->phase, &job, area, matrix);
        }
    }
}

HOST_KERNEL(sweep_on_host, sweep_groups);

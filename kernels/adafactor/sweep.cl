// One sweep over the gradients. A group copies a tile into shared memory. Each thread then goes
// along a row of it, and down a column, so no thread needs another's result.
//
// A tile is as wide as the group. That of a narrow matrix has several bands of BAND_ROWS rows, to
// keep the threads busy. Compiled for a GRADIENT type and its REAL_TYPE.
#include "adafactor/pieces.h"

enum {
    LOADS_AT_ONCE = 32,
    // Rows of a multiple of this are padded by one, or their threads would all read the same bank.
    BANK_CLASH = 16,
    TILE_ROOM = THREADS * BAND_ROWS / BANK_CLASH * (BANK_CLASH + 1),
};

// A band's column, from element `index` of the segment. What this rank does not own reads as 0.
// Pass `is_owned` as a constant.
FUNCTION void load_column(const sweep *job, i64 index, bool is_owned, SHARED_POINTER real *sizes,
                          int pitch)
{
    const i64 stride = job->stack->columns;
    for (int first = 0; first < BAND_ROWS; first += LOADS_AT_ONCE) {
        // Decoded afterwards, so that no load waits for another.
        digit bits[LOADS_AT_ONCE];
        UNROLLED
        for (int i = 0; i < LOADS_AT_ONCE; i++, index += stride) {
            const bool exists = is_owned || (u64)index < (u64)job->count;
            bits[i] = exists ? (digit)load_bits(format_size(GRADIENT), job->gradients, index) : 0;
        }
        UNROLLED
        for (int i = 0; i < LOADS_AT_ONCE; i++, sizes += pitch) {
            *sizes = magnitude(job, bits_real(GRADIENT, bits[i]));
        }
    }
}

// `count` rows of a column, from `row`. They may belong to several matrices.
FUNCTION void sweep_column(u32 phase, const sweep *job, i64 row, i64 column,
                           SHARED_POINTER const real *sizes, int pitch, int count)
{
    GLOBAL const matrix_stack *stack = job->stack;
    for (i64 matrix = stack->matrices == 1 ? 0 : row / stack->rows; count > 0; matrix++) {
        const int length = at_most(count, (matrix + 1) * stack->rows - row);
        sweep_piece(phase, job, column_line(stack, matrix, column), stack->column_headroom, sizes,
                    pitch, length);
        row += length;
        sizes += length * pitch;
        count -= length;
    }
}

KERNEL adafactor_sweep(MEMORY(owners), MEMORY(stacks), MEMORY(segments), MEMORY(all_constants),
                       MEMORY(peaks), MEMORY(sums), MEMORY(gradients), adafactor_launch launch)
{
    SHARED real sizes[TILE_ROOM];
    const u32 number = launch.first_tile + GROUP_INDEX;
    GLOBAL const matrix_stack *stack =
        VIEW(const matrix_stack, stacks) + VIEW(const u32, owners)[number];
    GLOBAL const segment *part = VIEW(const segment, segments) + stack->tensor;
    GLOBAL const coefficients *constants = VIEW(const coefficients, all_constants) + stack->tensor;
    const sweep job =
        sweep_of(stack, part, constants, VIEW(const char, gradients) + part->arrays[ARRAY_GRADIENT],
                 VIEW(void, peaks), VIEW(void, sums));
    const tile area = tile_of(stack, number);
    const int height = constants->active ? area.height : 0;

    const int pitch = stack->tile_columns + (stack->tile_columns % BANK_CLASH == 0);
    const int across = THREAD_INDEX % stack->tile_columns;
    const int down = THREAD_INDEX / stack->tile_columns * BAND_ROWS;
    SHARED_POINTER real *mine = sizes + down * pitch + across;
    if (across < area.width && down < height) {
        const i64 row = area.row + down;
        const i64 index = row * stack->columns + area.column + across - job.begin;
        if (index >= 0 && index + (BAND_ROWS - 1) * stack->columns < job.count) {
            load_column(&job, index, true, mine, pitch);
        } else {
            load_column(&job, index, false, mine, pitch);
        }
        sweep_column(launch.phase, &job, row, area.column + across, mine, pitch,
                     at_most(BAND_ROWS, height - down));
    }
    BARRIER();
    for (int row = THREAD_INDEX; row < height; row += THREADS) {
        sweep_piece(launch.phase, &job, area.row + row, stack->row_headroom, sizes + row * pitch, 1,
                    area.width);
    }
}

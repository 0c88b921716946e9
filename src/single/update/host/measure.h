// The twin of measure.cl, for one REAL_TYPE.
#pragma once

#include "single/update/host/convert.h"

#include "update/norm.h"

// In the order that update/norm.h fixes.
FUNCTION real block_squares(const real *gradients, int count)
{
    enum { ROW = MEASURE_LANES * QUAD };
    real columns[ROW] = {0};
    for (int row = 0; row < count; row += ROW) {
        const int width = (int)smaller(count - row, ROW);
        for (int i = 0; i < width; i++) {
            columns[i] += gradients[row + i] * gradients[row + i];
        }
    }
    return add_as_neighbours(columns, ROW);
}

FUNCTION void measure_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const launch_range *range = launch->parameters;
    const u32 *owners = launch->memory[0];
    const segment *segments = launch->memory[1];
    u64 *tally = launch->memory[2];
    u64 bins[TALLY_BINS] = {0};
    real buffer[BLOCK_ELEMENTS];
    const int64_t last = smaller(range->first + end * MEASURE_BLOCKS, range->end);
    for (u32 block = range->first + (u32)first * MEASURE_BLOCKS; block < last; block++) {
        if (range->skips_absent && tally[TALLY_GRADIENTS + owners[block]] == 0) {
            continue;
        }
        const segment *part = &segments[owners[block]];
        const stored_block stored =
            block_of(part, range->plan.formats, ARRAY_GRADIENT, block_start(part, block));
        const real *gradients = values_of(stored, buffer);
        const double squares = without_overflow(block_squares(gradients, stored.count), REAL_TYPE,
                                                gradients, stored.count);
        for (int piece = 0; piece < REAL_PIECES; piece++) {
            const deposit share = deposit_of(squares, piece);
            bins[share.bin] += share.amount;
        }
        mark_unless_finite(tally, part->tensor, squares);
    }
    for (int bin = 0; bin < TALLY_BINS; bin++) {
        if (bins[bin] > 0) {
            atomic_add_u64(&tally[bin], bins[bin]);
        }
    }
}

HOST_KERNEL(measure_on_host, measure_groups);

// Adds the squares of the gradients to the tally. 32 threads take a block. Compiled for a GRADIENT
// type.
#include "update/norm.h"
#include "update/quads.h"

FUNCTION float lane_squares(GLOBAL const char *block, int count, bool whole, int lane)
{
    float sums[QUAD] = {0};
#pragma unroll
    for (int row = 0; row < BLOCK_ELEMENTS; row += MEASURE_LANES * QUAD) {
        const int index = row + lane * QUAD;
        const int left = count - index < QUAD ? count - index : QUAD;
        float values[QUAD];
        load_as_floats(GRADIENT, block + index * type_size(GRADIENT), whole ? WHOLE : left, values);
        for (int i = 0; i < QUAD; i++) {
            sums[i] += values[i] * values[i];
        }
    }
    return add_columns(sums);
}

KERNEL measure(MEMORY(owners), MEMORY(segments), MEMORY(tally), MEMORY(gradients),
               launch_range range)
{
    SHARED float scratch[THREADS];
    const int lane = THREAD_INDEX % MEASURE_LANES;
    // From the end, so that what the update reads first is what is still in the cache.
    const i64 block = range.end - 1 - (GROUP_INDEX * MEASURE_BLOCKS + THREAD_INDEX / MEASURE_LANES);

    GLOBAL const char *values = VIEW(char, gradients);
    int count = 0;
    if (block >= range.first) {
        const u32 tensor = VIEW(const u32, owners)[block];
        GLOBAL const segment *part = VIEW(const segment, segments) + tensor;
        const bool absent = VIEW(const u64, tally)[TALLY_GRADIENTS + tensor] == 0;
        const i64 start = block_start(part, block);
        values += part->gradient + start * type_size(GRADIENT);
        count = absent && range.skips_absent ? 0 : elements_from(part, start, BLOCK_ELEMENTS);
    }
    const float mine = count == BLOCK_ELEMENTS && quad_is_aligned(GRADIENT, values)
                           ? lane_squares(values, count, true, lane)
                           : lane_squares(values, count, false, lane);
    const float squares = SUM_32_LANES(mine, scratch);
    if (lane == 0 && count > 0) {
        const deposit share = deposit_for(squares, GRADIENT, values, count);
        atomic_add_u64(VIEW(u64, tally) + block % TALLY_COPIES * TALLY_BINS + share.bin,
                       share.amount);
    }
}

// Adds the squares of the gradients to the tally. 32 threads take a block. Compiled for a GRADIENT
// type and its REAL_TYPE.
#define WIDTH QUAD

#include "update/norm.h"
#include "update/strips.h"

FUNCTION real lane_squares(GLOBAL const char *block, int count, bool whole, int lane)
{
    const int size = format_size(GRADIENT);
    real sums[QUAD] = {0};
    UNROLLED
    for (int row = 0; row < BLOCK_ELEMENTS; row += MEASURE_LANES * QUAD) {
        const int index = row + lane * QUAD;
        strip quad;
        if (whole) {
            load_whole(size, block + index * size, &quad);
        } else {
            load_some(size, block + index * size, count - index, &quad);
        }
        for (int i = 0; i < QUAD; i++) {
            const real gradient = bits_real(GRADIENT, strip_get(&quad, size, i));
            sums[i] += gradient * gradient;
        }
    }
    return add_as_neighbours(sums, QUAD);
}

KERNEL measure(MEMORY(owners), MEMORY(segments), MEMORY(tally), MEMORY(gradients),
               launch_range range)
{
    SHARED real scratch[THREADS];
    const int lane = THREAD_INDEX % MEASURE_LANES;
    // From the end, so that what the update reads first is what is still in the cache.
    const i64 block = range.end - 1 - (GROUP_INDEX * MEASURE_BLOCKS + THREAD_INDEX / MEASURE_LANES);

    GLOBAL const char *values = VIEW(char, gradients);
    int count = 0;
    u32 tensor = 0;
    if (block >= range.first) {
        tensor = VIEW(const u32, owners)[block];
        GLOBAL const segment *part = VIEW(const segment, segments) + tensor;
        const bool absent = VIEW(const u64, tally)[TALLY_GRADIENTS + tensor] == 0;
        const i64 start = block_start(part, block);
        values += part->arrays[ARRAY_GRADIENT] + format_offset(GRADIENT, start);
        count = absent && range.skips_absent ? 0 : elements_from(part, start, BLOCK_ELEMENTS);
    }
    const real mine = count == BLOCK_ELEMENTS && strip_is_aligned(format_size(GRADIENT), values)
                          ? lane_squares(values, count, true, lane)
                          : lane_squares(values, count, false, lane);
    const real squares = SUM_32_LANES(mine, scratch);
    if (lane == 0 && count > 0) {
        const double sum = without_overflow(squares, GRADIENT, values, count);
        deposit_into(VIEW(u64, tally) + block % TALLY_COPIES * TALLY_BINS, sum);
        mark_unless_finite(VIEW(u64, tally), tensor, sum);
    }
}

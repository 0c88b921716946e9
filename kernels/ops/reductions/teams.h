// What the threads of the kernels share: their seats, and packs that may be cut short. The input is
// of TYPE and the output of RESULT. Packs have PACK elements, ALONG the axis or else across it.
#ifndef OPS_REDUCTIONS_TEAMS_H
#define OPS_REDUCTIONS_TEAMS_H

#include "ops/elementwise/number_packs.h"
#include "ops/reductions/combine.h"

#define IDENTITY identity(OPERATION, TYPE)

typedef struct seat {
    line taken;
    int lane;
    int width;
} seat;

// A thread that is left over has an empty line, and as a last lane it looks at no later thread.
FUNCTION seat take_seat(const line_parameters *given, i64 group)
{
    const u32 width = ALONG ? 1 : given->width;
    const u32 row = THREAD_INDEX / width;
    const int team = row / given->lanes * width + THREAD_INDEX % width;
    const bool is_seated = team < given->group_lines;
    seat mine;
    mine.taken =
        find_line(given, is_seated ? group * given->group_lines + team : given->lines, ALONG, PACK);
    mine.lane = is_seated ? row & (given->lanes - 1) : given->lanes - 1;
    mine.width = width;
    return mine;
}

// How many elements of the pack at `place` the line has. It may be below 0 or above PACK.
FUNCTION int pack_extent(const line *taken, int place)
{
    return ALONG ? taken->count - place : place < taken->count ? PACK : 0;
}

// What lies beyond the line reads as the identity.
FUNCTION pack fetch(const line_parameters *given, const line *taken, GLOBAL const void *input,
                    int place)
{
    const i64 offset = taken->source + (ALONG ? place : place * given->stride);
    const int extent = pack_extent(taken, place);
    if (extent >= PACK && (PACK == 1 || given->is_aligned)) {
        return load_pack(TYPE, PACK, input, offset);
    }
    return load_part_of_pack(TYPE, PACK, input, offset, extent, to_bits(TYPE, IDENTITY));
}

FUNCTION void deliver(const line_parameters *given, GLOBAL void *output, i64 offset, int extent,
                      const number *values)
{
    if (extent >= PACK && (PACK == 1 || given->is_aligned)) {
        store_numbers(RESULT, PACK, output, offset, values);
        return;
    }
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        if (i < extent) {
            store_numbers(RESULT, 1, output, offset + i, values + i);
        }
    }
}

#endif

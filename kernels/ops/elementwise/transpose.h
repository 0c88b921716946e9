// A copy whose output is dense along the walk's first dimension, and its input along the second.
// It goes a square tile at a time, so that both sides are met in runs.
#ifndef OPS_ELEMENTWISE_TRANSPOSE_H
#define OPS_ELEMENTWISE_TRANSPOSE_H

#include "ops/elementwise/walk.h"

typedef struct tile {
    i64 source; // The offsets of its corner, in elements.
    i64 target;
    int sides[2];
} tile;

FUNCTION tile find_tile(const walk *places, int dims, i64 index)
{
    tile found = {0, 0, {0, 0}};
    u64 rest = (u64)index;
    UNROLLED
    for (int dim = 0; dim < dims; dim++) {
        const i64 step = dim < 2 ? TRANSPOSE_TILE : 1;
        const u64 steps = (u64)((places->shape[dim] + step - 1) / step);
        const u64 outer = quotient(rest, steps);
        const i64 place = (i64)(rest - outer * steps) * step;
        found.source += place * places->strides[0][dim];
        found.target += place * places->strides[MAP_INPUTS][dim];
        if (dim < 2) {
            const i64 left = places->shape[dim] - place;
            found.sides[dim] = (int)(left < step ? left : step);
        }
        rest = outer;
    }
    return found;
}

#endif

// The shapes of a search, as numbers: each is one level on each axis, and the last axis counts
// fastest. Neighbouring levels are taken to be alike.
#pragma once

#include <instep/tuner.h>

typedef struct grid {
    int axes;
    int levels[INSTEP_MAX_TUNER_AXES];
} grid;

static inline int grid_size(const grid *shapes)
{
    int size = 1;
    for (int axis = 0; axis < shapes->axes; axis++) {
        size *= shapes->levels[axis];
    }
    return size;
}

static inline int grid_level(const grid *shapes, int shape, int axis)
{
    for (int later = axis + 1; later < shapes->axes; later++) {
        shape /= shapes->levels[later];
    }
    return shape % shapes->levels[axis];
}

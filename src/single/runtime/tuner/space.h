// A space as people type it, "THREADS=64,128 UNROLL=1,2,4", and the options that its shapes stand
// for. It needs no device.
#pragma once

#include "base/pile.h"
#include "single/runtime/kernels/declaration.h"
#include "single/runtime/tuner/grid.h"

enum { MOST_LEVELS = 64 };

typedef struct space_axis {
    word name;
    int define; // Its place among the source's; -1 for THREADS.
    word typed[MOST_LEVELS];
    define values[MOST_LEVELS]; // Numbers rise; types are as typed.
} space_axis;

typedef struct shape_space {
    instep_kernel_options start;
    declaration declared; // With the start's options.
    space_axis axes[INSTEP_MAX_TUNER_AXES];
    grid shapes;
} shape_space;

// `space` starts as zeros, but for its `start`.
instep_status space_read(const char *text, const instep_kernel_source *source, shape_space *space);

// The shape that is the same as the start, or DEFAULT_SHAPE.
int space_find_start(const shape_space *space);

typedef struct named_shape {
    const char *name;
    instep_kernel_options options;
} named_shape;

// `shape` may be DEFAULT_SHAPE. The texts go on the pile.
instep_status space_name_shape(const shape_space *space, int shape, pile *texts,
                               named_shape *named);

// For a backend whose kernels reach only so many bytes of each memory: see update/windows.h.
#ifndef UPDATE_WINDOW_H
#define UPDATE_WINDOW_H

#include "update/tables.h"

typedef struct window_launch {
    launch_range range;
    // The low word of the address, as the segments give it, at which each array's memory starts.
    u32 origins[ARRAY_COUNT];
} window_launch;

#endif

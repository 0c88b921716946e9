// Cuts a run into launches whose offloaded state fits one staging buffer, in one copy an array.
#pragma once

#include "single/update/work_list.h"

// Neighbouring blocks of a run. Each array has all of them on the device, or all on the host.
typedef struct cargo {
    u32 first_block;
    u32 end_block;
    unsigned hosted; // ARRAY_BITs.
    hosted_part parts[ARRAY_COUNT];
    int64_t addresses[ARRAY_COUNT]; // Where the kernel looks for each part, from the array's base.
} cargo;

// Declares `array`.
#define EACH_HOSTED(load)                                                                          \
    for (int array = ARRAY_REMAINDER; array < ARRAY_COUNT; array++)                                \
        if ((load)->hosted & ARRAY_BIT(array))

typedef struct cargo_queue {
    const work_list *list;
    work_run left;
    unsigned arrays; // ARRAY_BITs: those that the pass uses.
    int64_t room;    // In bytes. It takes at least a block of every array.
} cargo_queue;

// Takes the longest cargo off the front; false if nothing is left.
bool cargo_next(cargo_queue *queue, cargo *load);

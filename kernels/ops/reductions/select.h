// What the kernel of instep_masked_select() and its twin share.
#ifndef OPS_REDUCTIONS_SELECT_H
#define OPS_REDUCTIONS_SELECT_H

#include "ops/index_fault.h"
#include "types.h"

// A tile learns where its elements go from the other groups, or from a launch that counts them.
#define SELECT_CHAINED 1
#define SELECT_COUNTING 2
#define SELECT_COUNTED 3

enum { SELECT_ROUNDS = 4 };

typedef struct select_parameters {
    i64 count;
    i64 tiles;
    i64 capacity;
    i64 output_stride;
    i32 is_aligned;
    i32 tile_length;
    // For the CPU. A compiled kernel has them as constants.
    i32 stage;
    i32 type;
} select_parameters;

// For the last tile to call.
FUNCTION void report_selected(i64 selected, i64 capacity, GLOBAL i64 *count,
                              GLOBAL index_fault *fault)
{
    *count = selected;
    if (selected > capacity) {
        note_fault(fault, FAULT_OF_MASKED_SELECT, selected - 1, selected - 1, capacity);
    }
}

#endif

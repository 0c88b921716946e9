// The arrays that a kernel is tuned on. Each has margins, so that a shape that writes a little too
// far harms nothing, and is found out.
#pragma once

#include "single/runtime/device.h"

typedef struct scratch_wish {
    int64_t bytes;
    instep_dtype dtype; // Reals are drawn from 1/16 to 1, where roots and ratios stay finite.
    bool is_written;
    int64_t misalignment;   // Of its start, which is otherwise on a multiple of SCRATCH_ALIGNMENT.
    instep_memory original; // If it has a handle, the array starts as a copy of it instead.
} scratch_wish;

enum { SCRATCH_ALIGNMENT = 256 };

typedef struct scratch_array {
    scratch_wish wish;
    instep_memory memory;
    instep_memory whole;   // With the margins.
    instep_memory pattern; // Random values, which fill the whole over and over.
} scratch_array;

// It starts as zeros, but for the stream.
typedef struct scratch {
    instep_stream *stream;
    scratch_array arrays[MAX_KERNEL_MEMORIES];
    int count;
    pinned_memory window; // Through which the host writes and reads them.
} scratch;

instep_status scratch_add(scratch *data, scratch_wish wish, instep_memory *memory);
void scratch_free(scratch *data);

// Gives the written arrays their first values again.
instep_status scratch_restore(const scratch *data);

// Of the written arrays. Blocks.
instep_status scratch_hash(const scratch *data, uint64_t *hash);

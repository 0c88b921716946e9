// A stable sort of unsigned 64-bit entries on the device.
#pragma once

#include "single/ops/launch.h"
#include "single/ops/workspace.h"

// How many it takes to write `value`.
static inline int bits_of(uint64_t value)
{
    return value ? 64 - __builtin_clzll(value) : 0;
}

// Sorts fewer than 2^32 entries by `bits` bits, from `first_bit` up. The two memories are of one
// size, and may be exchanged: the result is in `*entries`, and `*spare` is free for other use.
instep_status sort_entries(workspace *room, int64_t count, int first_bit, int bits,
                           instep_memory *entries, instep_memory *spare);

void sort_visit_kernels(kernel_visitor *visit);

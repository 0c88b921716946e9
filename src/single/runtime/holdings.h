// Device allocations that are freed together, each with a note of what it is for.
#pragma once

#include "single/runtime/device.h"

typedef enum purpose {
    FOR_STATE,
    FOR_WEIGHTS,
    FOR_GRADIENTS,
    FOR_BUCKETS,
    FOR_TABLES,
    FOR_SCRATCH,
    FOR_OFFLOADED_STATE, // On the host.
} purpose;

typedef struct holding {
    instep_memory memory;
    purpose purpose;
    pinned_memory pinned; // If it is on the host. `memory` then has only a size.
} holding;

typedef struct holdings {
    instep_device *device;
    bool is_passing; // Whether they are borrowed from the pool.
    holding *items;
    int64_t count;
    int64_t capacity;
} holdings;

// The memory is zeroed; for gradients and buckets, as device_zero_padded does it.
instep_status holdings_allocate(holdings *held, purpose use, int64_t bytes, instep_memory *memory);

// The same for ranges that have only their sizes so far. They lie end to end in one allocation; or,
// where kernels reach only `largest_binding` bytes, in one for as many as that holds. So together
// they may be larger than the device's largest buffer.
instep_status holdings_allocate_ranges(holdings *held, purpose use, instep_memory *ranges,
                                       int64_t count);

// A table, holding a copy of `data`.
instep_status holdings_allocate_table(holdings *held, int64_t bytes, const void *data,
                                      instep_memory *memory);

// A table of `count` indexes, which `write` fills in on the host.
instep_status holdings_allocate_indexes(holdings *held, int64_t count,
                                        void (*write)(const void *context, uint32_t *indexes),
                                        const void *context, instep_memory *memory);

// Zeroed, pinned memory for offloaded state, on `numa_node` unless that is -1.
instep_status holdings_pin(holdings *held, int64_t bytes, int numa_node, char **data);

int64_t holdings_bytes(const holdings *held, purpose use);

// Frees all but the first `kept`.
void holdings_trim(holdings *held, int64_t kept);

// A tensor as the update sees it, and the state that is held for it.
#pragma once

#include "single/runtime/holdings.h"
#include "single/update/variant.h"

// The part of a tensor that this device updates. It starts on a block's edge, and may be empty.
typedef struct update_tensor {
    update_variant variant;
    segment facts; // But for the addresses, the batch and the places in its tables.
    // Those of the library's own are aligned to 16 bytes, and padded to STATE_PADDING elements.
    instep_memory arrays[ARRAY_COUNT];
} update_tensor;

enum { STATE_PADDING = 32 };

// The bytes of all state for `count` elements.
int64_t state_bytes(const update_variant *variant, int64_t count);

// Gives the tensors whatever state they need and do not have yet, zeroed.
instep_status state_allocate(holdings *held, update_tensor *tensors, int32_t count);

// An array as the device holds it.
typedef struct stored_array {
    instep_memory memory;
    int format;
    instep_memory remainders;
    int remainder; // Their format.
    int64_t count;
} stored_array;

// ARRAY_WEIGHTS gives the masters.
stored_array state_array(const update_tensor *tensor, int array);

// `dtype` is fp32 or fp64. Blocks.
instep_status stored_read(instep_device *device, const stored_array *stored, instep_dtype dtype,
                          void *values);

// A tensor as the update sees it, and the state that is held for it.
#pragma once

#include "single/runtime/holdings.h"
#include "single/update/step_kernels.h"

// A tensor's arrays, in the order that the update kernel takes them.
enum {
    ARRAY_GRADIENT,
    ARRAY_WEIGHTS,
    ARRAY_REMAINDER,
    ARRAY_STATE, // The first of the rule's.
    ARRAY_COUNT = ARRAY_STATE + MAX_STATES,
};

// The part of a tensor that this device updates. It starts on a block's edge, and may be empty.
typedef struct update_tensor {
    update_variant variant;
    int32_t group;
    int64_t count;
    instep_memory arrays[ARRAY_COUNT];
} update_tensor;

// The bytes of remainder and state for `count` elements.
int64_t state_bytes(const update_variant *variant, int64_t count);

// Gives the tensors whatever remainder and state they need and do not have yet, zeroed.
instep_status state_allocate(holdings *held, update_tensor *tensors, int32_t count);

// Reads the tensor's fp32 masters. A tensor that is never updated has its weights for them.
instep_status state_read_masters(instep_device *device, const update_tensor *tensor, float *values);

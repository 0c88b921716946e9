// Checks and arithmetic on ranges of device memory.
#pragma once

#include "base/status.h"

#include <instep/tensor.h>

#include <stddef.h>

// The most elements in a tensor, or in all of an optimizer's. Sums and byte counts of such sizes
// cannot overflow.
#define MAX_ELEMENTS ((int64_t)1 << 50)

// Like instep_memory_slice(), for ranges that are known to fit.
static inline instep_memory memory_part(instep_memory memory, int64_t offset, int64_t bytes)
{
    return (instep_memory){memory.handle, memory.offset + offset, bytes};
}

// Only where handles are addresses.
static inline uintptr_t memory_address(instep_memory memory)
{
    return (uintptr_t)memory.handle + (uintptr_t)memory.offset;
}

static inline void *memory_pointer(instep_memory memory)
{
    return (void *)memory_address(memory);
}

static inline instep_dtype dtype_or(instep_dtype dtype, instep_dtype fallback)
{
    return dtype == INSTEP_DTYPE_DEFAULT ? fallback : dtype;
}

// The number of elements. `what` names the tensor in the message.
instep_status shape_count(const char *what, int32_t dims, const int64_t *shape, int64_t *count);

// Those of a dense, row-major array, for a shape that shape_count() has passed.
void dense_strides(int32_t dims, const int64_t *shape, int64_t *strides);

// Strides that reach no second element, as along a dimension of 1, may be anything.
bool strides_are_dense(int32_t dims, const int64_t *shape, const int64_t *strides);

// As in "[784, 512]".
typedef struct shape_text {
    char text[INSTEP_MAX_DIMS * 24];
} shape_text;

shape_text shape_format(int32_t dims, const int64_t *shape);

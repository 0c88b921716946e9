// Arrays on the host's heap.
#pragma once

#include "base/status.h"

#include <stddef.h>
#include <stdint.h>

// Makes the zeroed array `pointer` of `count` elements. It is not null even when empty.
#define NEW_ARRAY(pointer, count)                                                                  \
    (((pointer) = array_new(count, sizeof *(pointer))) ? INSTEP_OK : FAIL_NO_MEMORY())

// Makes room for `count` elements in `pointer`, which has room for `capacity`.
#define RESERVE(pointer, capacity, count)                                                          \
    array_reserve(&(pointer), &(capacity), count, sizeof *(pointer))

void *array_new(int64_t count, size_t element_size);
instep_status array_reserve(void *pointer_address, int64_t *capacity, int64_t count,
                            size_t element_size);

// How a model differs from what a file holds, gathered into one message.
#pragma once

#include "shard/engine.h"

typedef struct differences {
    int64_t count;
    char text[MESSAGE_CAPACITY / 2]; // The first few.
} differences;

// As in: differences_add(list, "fc.weight", "is not in the file").
PRINTF_LIKE(3) void differences_add(differences *list, const char *name, const char *format, ...);

static inline bool has_shape(const parameter *owner, int32_t dims, const int64_t *shape)
{
    return dims == owner->dims && memcmp(shape, owner->shape, dims * sizeof *shape) == 0;
}

// Adds one unless the saved shape is the parameter's.
bool differences_compare_shapes(differences *list, const parameter *owner, int32_t dims,
                                const int64_t *shape);

// Any difference is an error; or, where changes are allowed, a warning on rank 0.
instep_status differences_raise(const differences *list, const instep_optimizer *optimizer,
                                const char *path, bool allows_changes);

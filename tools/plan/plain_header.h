// A short cut through a safetensors header of the usual form. jansson reads any other, but takes a
// second for 100,000 tensors.
#pragma once

#include <instep/tensor.h>

#include <stdbool.h>
#include <stddef.h>

// An entry as it is in the file. Whatever is missing or is no size is negative.
typedef struct stored_tensor {
    const char *name; // Not ended by a null.
    size_t name_length;
    char type[16];
    int64_t dims; // It may be more than `shape` holds.
    int64_t shape[INSTEP_MAX_DIMS];
    int64_t offsets[2];
} stored_tensor;

// Of `bytes` of text, with a null after them. If so, it is good JSON.
bool header_is_plain(const char *text, size_t bytes);

// Reads the next tensor of a plain header, and moves on. False after the last.
bool plain_header_next(const char **text, stored_tensor *stored);

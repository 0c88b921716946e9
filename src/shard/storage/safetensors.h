// The headers of safetensors files: 8 bytes of length, so much JSON, and then the data.
#pragma once

#include "base/pile.h"

#include <instep/tensor.h>

typedef struct file_tensor {
    const char *name;
    const char *type;   // As the file spells it, such as "BF16".
    instep_dtype dtype; // INSTEP_DTYPE_DEFAULT unless it is fp64, fp32, bf16 or fp16.
    int32_t dims;
    int64_t shape[INSTEP_MAX_DIMS];
    int64_t offset; // From the start of the file.
    int64_t bytes;
} file_tensor;

typedef struct file_header {
    pile memory;
    file_tensor *tensors;
    int64_t count;
    int64_t bytes; // With the length before it.
} file_header;

// The file may come from anyone. Every tensor's bytes fit its type and shape, and lie within the
// file. Call file_header_free even if this fails.
instep_status file_header_read(int file, const char *path, int64_t file_bytes, file_header *header);
void file_header_free(file_header *header);

// In logarithmic time. Null if there is none.
const file_tensor *file_header_find(const file_header *header, const char *name);

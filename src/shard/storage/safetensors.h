// The headers of safetensors files: 8 bytes of length, so much JSON, and then the data.
#pragma once

#include "base/pile.h"

#include <instep/tensor.h>

#include <jansson.h>

enum { HEADER_LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 }; // The format's own limit.

#define METADATA_KEY "__metadata__"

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
    file_tensor *tensors; // In the order of their names.
    int64_t count;
    int64_t bytes;    // With the length before it.
    json_t *metadata; // May be null, or anything.
} file_header;

// ---- safetensors.c. The file may come from anyone. Call file_header_free even after a failure.

// Every tensor's bytes fit its type and shape, lie within the file, and are no other tensor's.
instep_status file_header_read(int file, const char *path, int64_t file_bytes, file_header *header);
void file_header_free(file_header *header);

// The same, from the bytes that `fetch` gives. It does not look at where the data lies.
typedef instep_status fetch_function(void *source, int64_t offset, int64_t bytes, void *data);
instep_status file_header_fetch(fetch_function *fetch, void *source, const char *path,
                                int64_t file_bytes, file_header *header);
instep_status file_header_check_data(const file_header *header, const char *path,
                                     int64_t file_bytes);

// For a file that need not have its data.
instep_status file_header_read_alone(int file, const char *path, int64_t file_bytes,
                                     file_header *header);

// In logarithmic time. Null if there is none.
const file_tensor *file_header_find(const file_header *header, const char *name);

// The type that holds an array of that format in a file.
const char *file_type_of(int format);

// ---- safetensors_write.c

// It starts as zeros. `text` is for free().
typedef struct header_draft {
    char *text;
    int64_t bytes;
    int64_t capacity;
    int64_t data_bytes;
} header_draft;

// `metadata` is a JSON object.
instep_status header_draft_begin(header_draft *draft, const char *metadata);

// Its data follows that of the last one, whatever its offset says.
instep_status header_draft_add(header_draft *draft, const file_tensor *added);

// Pads it, so that the data is aligned for any type.
instep_status header_draft_end(header_draft *draft);

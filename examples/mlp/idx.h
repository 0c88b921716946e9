// IDX files of unsigned bytes, gzipped or not: a magic number, big-endian sizes, then the data.
#pragma once

#include <stdint.h>

enum { IDX_MAX_DIMS = 3 };

typedef struct idx_array {
    char *path;
    int64_t shape[IDX_MAX_DIMS];
    uint8_t *data;
} idx_array;

// Reads the file of `dims` dimensions whose name starts with `stem`, as in "train-images". A file
// that is missing, empty or damaged ends the job.
idx_array idx_read(const char *folder, const char *stem, int dims);

void idx_free(idx_array *array);

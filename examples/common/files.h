// Reading files of data, which may be gzipped. An error ends the job, and names the file.
#pragma once

#include <stdint.h>
#include <zlib.h>

// Every rank holds all of the data.
#define MAX_DATA_BYTES ((int64_t)4 << 30)

typedef struct data_file {
    gzFile stream; // For gzclose().
    const char *path;
} data_file;

data_file open_data(const char *path);

// Returns how many bytes there were.
int64_t read_up_to(const data_file *file, void *target, int64_t bytes);

// All of a file, or of a pipe, for free().
uint8_t *read_whole(const char *path, int64_t *bytes);

// One open shard, and its chunks.
#pragma once

#include "shard/storage/folder.h"
#include "shard/storage/manifest.h"

typedef struct shard_file {
    const manifest *contents;
    int32_t number;
    int descriptor;
    path_text path;
} shard_file;

// Checks its size. After a failure there is nothing to close.
instep_status shard_file_open(const char *checkpoint, const manifest *contents, int32_t number,
                              shard_file *opened);
void shard_file_close(shard_file *file);

// For one whose header has another `identity` or `number` than it should.
instep_status shard_file_refuse_stranger(const shard_file *file, const char *identity,
                                         const char *number);

enum {
    WINDOW_CHUNKS = 32,
    SLICE_BYTES = 1 << 18, // So much is read at a time, and is still in the cache to be hashed.
};

// Chunks of one shard, in order.
typedef struct chunk_list {
    int64_t numbers[WINDOW_CHUNKS];
    int count;
} chunk_list;

// As many from `first` on as the list holds, but none from `end` on.
chunk_list chunks_between(int64_t first, int64_t end);

// Reads them to `data`, one after another, and checks them.
instep_status shard_file_read(const shard_file *file, const chunk_list *chunks, int threads,
                              char *data);

// Only checks them. `scratch` has room for a slice for each thread.
instep_status shard_file_check(const shard_file *file, const chunk_list *chunks, int threads,
                               char *scratch);

// Has the disk start on it.
void shard_file_expect(const shard_file *file, int64_t chunk);

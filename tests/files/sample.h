// A checkpoint's shards, written into the working folder from a manifest that is made by hand.
#pragma once

#include "storage/storage.h"

#include "shard/storage/shard_reader.h"
#include "shard/storage/shard_writer.h"

enum { CHUNK = LEAST_CHUNK_BYTES };

// Its parameters. The first has bf16 weights, remainders, an fp32 and an 8-bit state.
enum { MATRIX, WIDE, EMPTY, SHORT, PARAMETERS };
enum { BLOB = -1, BLOB_BYTES = 77 };

typedef struct sample {
    manifest contents;
    shard_layout *layouts;
    shard_reader *reader;
} sample;

// All shards but the first and the last have so many `blocks` of MATRIX.
void sample_write(sample *made, uint64_t identity, int32_t shards, int64_t blocks);

// For a new reader, which remembers nothing.
void sample_reopen(sample *written);

void sample_free(sample *written);

array_range whole_array(const sample *written, int32_t parameter, int32_t array);
int64_t range_bytes(const sample *written, array_range range);

// That `data` has the range's bytes from `offset` on.
void assert_holds(const sample *written, array_range range, int64_t offset, int64_t bytes,
                  const char *data);

// How many bytes the library has read since the last call.
int64_t bytes_read(void);

int test_headers(void);
int test_shards(void);

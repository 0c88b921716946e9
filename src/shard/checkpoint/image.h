// The bytes of the file that this rank writes, taken from the optimizer.
#pragma once

#include "shard/checkpoint/describe.h"
#include "shard/storage/shard_writer.h"

typedef struct shard_image {
    description described;
    shard_layout layout;
    const char *blob;
    int64_t next_piece; // The first that is not all taken.
} shard_image;

// The optimizer must be settled. Call shard_image_free even if this fails.
instep_status shard_image_make(const instep_optimizer *optimizer, uint64_t identity,
                               const void *blob, int64_t blob_bytes, shard_image *made);
void shard_image_free(shard_image *image);

// Copies all of it to the keeper's staging memory. Blocks.
instep_status shard_image_snapshot(instep_optimizer *optimizer, shard_image *image);

// Or passes it to the writer through two windows, one filling while the other is written. Blocks.
instep_status shard_image_stream(instep_optimizer *optimizer, shard_image *image,
                                 shard_writer *writer);

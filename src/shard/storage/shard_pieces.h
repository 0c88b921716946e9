// What the writer and the reader of shards agree on.
#pragma once

#include "shard/storage/safetensors.h"
#include "shard/storage/shard_writer.h"

#include <inttypes.h>

// How a shard says whose it is. Its header starts with this.
#define SHARD_IDENTITY "%016" PRIx64
#define SHARD_METADATA "{\"identity\":\"" SHARD_IDENTITY "\",\"shard\":\"%d\"}"

// In the order of the file, but without offsets. `pieces` is for free(), even if this fails.
instep_status shard_list_pieces(const manifest *contents, int32_t shard, shard_piece **pieces,
                                int64_t *count);

// Room for one piece's key after another. It starts as zeros, and `text` is for free().
typedef struct piece_key {
    char *text;
    int64_t capacity;
} piece_key;

// The piece as a shard's header has it, but for the offset. Its name is `key`.
instep_status piece_describe(const manifest *contents, const shard_piece *piece, piece_key *key,
                             file_tensor *described);

uint64_t chunk_checksum(const void *data, int64_t bytes);

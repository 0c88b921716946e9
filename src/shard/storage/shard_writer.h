// Writing one shard of a checkpoint.
#pragma once

#include "shard/storage/manifest.h"

// Elements of an array, and where their bytes lie in the file.
typedef struct shard_piece {
    int32_t parameter; // -1 for the blob, whose elements are bytes.
    int32_t array;
    int64_t begin;
    int64_t elements;
    int64_t offset;
    int64_t bytes;
} shard_piece;

// The pieces follow the header and each other without gaps, in this order.
typedef struct shard_layout {
    char *header; // With the length before it.
    int64_t header_bytes;
    shard_piece *pieces;
    int64_t piece_count;
    int64_t bytes; // Of the file.
} shard_layout;

// It uses only the manifest's identity, parameters, blob_bytes and shard_count. Call
// shard_layout_free even if this fails.
instep_status shard_layout_make(const manifest *contents, int32_t shard, shard_layout *made);
void shard_layout_free(shard_layout *layout);

// For a checkpoint whose arrays have so many bytes: large enough to keep the manifest small.
int64_t chunk_bytes_for(int64_t total_bytes);

typedef struct shard_writer shard_writer;

// `checksums` has room for one for each chunk of the file's `bytes`.
instep_status shard_writer_open(const char *path, int64_t bytes, int64_t chunk_bytes,
                                uint64_t *checksums, shard_writer **opened);

// The file's next bytes, header first. All but the last call give whole chunks. The disk starts on
// them at once, so little is left for the sync.
instep_status shard_writer_append(shard_writer *writer, const char *data, int64_t bytes);

// Syncs the file if `status` is INSTEP_OK, and frees the writer. Returns the first failure.
instep_status shard_writer_close(shard_writer *writer, instep_status status);

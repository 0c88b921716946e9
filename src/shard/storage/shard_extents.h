// What a sweep needs of its reader: where ranges lie in the files.
#pragma once

#include "shard/storage/shard_file.h"
#include "shard/storage/shard_reader.h"
#include "shard/storage/shard_writer.h"

// The part of a range that one piece holds.
typedef struct extent {
    int32_t shard;
    shard_piece piece;
    int64_t offset; // In the piece, until it is located; and then in the file.
    int64_t bytes;
    int64_t range; // Its place in a list.
    int64_t offset_in_range;
} extent;

typedef struct extent_list {
    extent *items; // For free().
    int64_t count;
    int64_t capacity;
} extent_list;

// Adds the extents of `range`, which is number `place` in its list.
instep_status extents_add(const manifest *contents, array_range range, int64_t place,
                          extent_list *list);

// ---- shard_reader.c

instep_status shard_reader_locate(shard_reader *reader, extent *located);

// It lasts until the reader's next call.
instep_status shard_reader_file(shard_reader *reader, int32_t shard, const shard_file **file);

const manifest *shard_reader_contents(const shard_reader *reader);

// No more than a window has chunks.
int shard_reader_threads(const shard_reader *reader);
int shard_reader_window_chunks(const shard_reader *reader);

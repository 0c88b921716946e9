// Reading parts of a checkpoint's arrays. No byte is handed out before its chunk's checksum has
// matched, and only the chunks that are needed are read. Any damage is INSTEP_ERROR_FILE, with the
// file's path in the message.
#pragma once

#include "shard/storage/manifest.h"

typedef struct shard_reader shard_reader;

// It opens a shard when that is first needed, checks its size, its header and its identity, and
// keeps few open at a time. `contents` must outlast it. Up to `threads` read and check at once.
instep_status shard_reader_open(const char *checkpoint, const manifest *contents, int threads,
                                shard_reader **opened);
void shard_reader_close(shard_reader *reader); // A null reader is ignored.

// Elements of an array from a block's edge, up to another or to the array's end.
typedef struct array_range {
    int32_t parameter; // -1 for the blob, whose elements are bytes.
    int32_t array;
    int64_t begin;
    int64_t elements;
} array_range;

// For one that no range touches.
instep_status shard_reader_check_shard(shard_reader *reader, int32_t shard);

// `data` gets saved_bytes() of the range.
instep_status shard_reader_read(shard_reader *reader, array_range range, void *data);

// Every byte of it, and that it has every piece that the manifest says.
instep_status shard_reader_verify_shard(shard_reader *reader, int32_t shard);

// ---- Many ranges at once, in the order of the files, a window at a time

typedef struct sweep sweep;

// Some bytes of a range, which the window holds.
typedef struct delivery {
    int64_t range;  // Its place in the list.
    int64_t offset; // Within the range's saved_bytes().
    int64_t bytes;
    const char *data;
} delivery;

instep_status sweep_open(shard_reader *reader, const array_range *ranges, int64_t count,
                         sweep **opened);
void sweep_close(sweep *closed); // A null sweep is ignored.

// A few chunks at most, and less if the sweep has less.
int64_t sweep_window_bytes(const sweep *asked);

// Fills the caller's `window`. The deliveries last until the next call; at the end there are none.
instep_status sweep_next(sweep *going, char *window, const delivery **deliveries, int64_t *count);

// To the start, for a second pass.
void sweep_rewind(sweep *going);

// Reads all that is left, only to check it.
instep_status sweep_verify(sweep *going);

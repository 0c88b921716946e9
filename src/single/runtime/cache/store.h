// Bytes kept on disk by key, for later processes. It is only a cache: nothing here fails, a write
// may be lost, and what is read is whole and was written by this user under that key. Any number of
// threads, processes and hosts may share the folder.
#pragma once

#include "base/status.h"

#include <limits.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

// A 128-bit hash of everything on which the bytes depend. Start from zero, or from a device's.
typedef struct store_key {
    uint64_t words[2];
} store_key;

// Parts do not run together: "ab", "c" is not "a", "bc". A null text counts as an empty one.
void store_key_add(store_key *key, const void *data, size_t bytes);
void store_key_add_text(store_key *key, const char *text);

static inline bool store_key_equals(store_key a, store_key b)
{
    return a.words[0] == b.words[0] && a.words[1] == b.words[1];
}

typedef struct disk_store {
    char folder[PATH_MAX - 128]; // Empty if the disk is not used. The rest is room for a name.
    int64_t limit_bytes;
    double longest_wait; // In seconds, for another's claim.

    _Atomic int64_t writes;
    _Atomic int64_t write_failures;
    _Atomic int64_t rejections;
    _Atomic int64_t evictions;
    _Atomic int64_t bytes_until_trim;
} disk_store;

// Reads INSTEP_CACHE, INSTEP_CACHE_DIR and INSTEP_CACHE_SIZE, and touches no file.
instep_status store_configure(disk_store *store);

// Whether it was there. `data` is then for free(), and has a zero byte after its end.
bool store_read(disk_store *store, store_key key, void **data, size_t *bytes);

// Replaces what the key had, and evicts what was read longest ago if the folder is over its limit.
void store_write(disk_store *store, store_key key, const void *data, size_t bytes);

// For bytes that were read, and turned out to be of no use.
void store_reject(disk_store *store, store_key key);

// So that only one of many does the work for a key. True if it is the caller's to do, who then
// writes, if it can, and calls store_unclaim(). False once another has done it or given up, or has
// been waited for long enough; and where no claim can be made.
bool store_claim(disk_store *store, store_key key);
void store_unclaim(disk_store *store, store_key key);

void store_measure(const disk_store *store, int64_t *files, int64_t *bytes);
instep_status store_clear(disk_store *store);

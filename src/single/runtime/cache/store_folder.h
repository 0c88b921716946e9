// The store's folder, which may hold other people's files too. Ours are:
//
//   instep-<key>.cache          An entry.
//   instep-<key>.claim          Someone is making that entry.
//   instep-<key>.part-XXXXXX    An entry being written. Renaming it is the commit.
#pragma once

#include "single/runtime/cache/store.h"

#include <sys/stat.h>

#define ENTRY_SUFFIX "cache"
#define CLAIM_SUFFIX "claim"
#define PART_SUFFIX "part-XXXXXX"

typedef struct store_path {
    char text[PATH_MAX];
} store_path;

store_path store_path_of(const disk_store *store, store_key key, const char *suffix);

// Whether it is a plain file that only this user can have written. Entries are code that gets run.
bool store_owns(const struct stat *facts);

// With its parents. If it cannot, what is done in it next will say why.
void store_make_folder(const disk_store *store);

// After `bytes` were written.
void store_trim(disk_store *store, int64_t bytes);

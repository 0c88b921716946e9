// A checkpoint that is open without an optimizer.
#pragma once

#include "shard/storage/folder.h"
#include "shard/storage/manifest.h"

#include <instep/files.h>

struct instep_checkpoint {
    path_text path;
    manifest contents;
    int64_t bytes;     // Of its shards.
    char *description; // Null until it is asked for.
};

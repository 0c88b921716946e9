// A file that gets its name only once it is complete.
#pragma once

#include "shard/storage/folder.h"

typedef struct new_file {
    path_text path;
    path_text folder;
    path_text temporary;
    bool overwrites;
    bool has_name; // The temporary one.
    int descriptor;
} new_file;

// Refuses a name that a checkpoint uses, and a file that is there unless it `overwrites`.
instep_status new_file_begin(const char *path, bool overwrites, new_file *begun);

instep_status new_file_write_at(const new_file *file, int64_t offset, const void *data,
                                int64_t bytes);

// Syncs and names it if `status` is INSTEP_OK, and else removes it. Returns the first failure.
instep_status new_file_end(new_file *file, instep_status status);

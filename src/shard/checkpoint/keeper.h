// What an optimizer keeps from one save or load to the next, and how such a call starts and ends.
#pragma once

#include "collective/mpi_calls.h"
#include "shard/engine.h"
#include "shard/storage/folder.h"

#include <instep/checkpoint.h>

// A caller may give each save a new folder, so only the last few stay locked.
enum { MOST_LOCKS = 8 };

typedef struct keeper {
    instep_world *line; // See sideline.h.
    struct save_job *unfinished;
    finalize_hook ending;
    bool warned_of_blocking;

    // What bytes pass through, between the device and the files.
    pinned_memory staging;
    int64_t staging_bytes;
    void *window_events[2];

    folder_lock *locks[MOST_LOCKS]; // On rank 0. The last used comes first.

    // Of the last load.
    path_text loaded;
    char *blob;
    path_text searched; // The folder in which these were passed over:
    number_range damaged;
} keeper;

// Meets the other ranks in `operation`, and gives all of them rank 0's `options`. Then agrees on
// `readiness`, and on whether the optimizer is between steps. Afterwards there is a keeper.
instep_status keeper_meet(instep_optimizer *optimizer, const char *operation,
                          instep_status readiness, int64_t bytes, void *options);

// For the outcome of work on the keeper's line.
instep_status keeper_report(instep_optimizer *optimizer, instep_status status);

// On rank 0.
instep_status keeper_lock(keeper *self, const char *folder);

// The device must be idle.
instep_status keeper_reserve_staging(instep_optimizer *optimizer, int64_t bytes);

// No save may be unfinished.
void keeper_free(instep_optimizer *optimizer);

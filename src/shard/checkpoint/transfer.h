// Bringing this rank's part of a checkpoint's arrays from the files into the optimizer.
#pragma once

#include "shard/checkpoint/match.h"
#include "shard/storage/shard_reader.h"

typedef struct transfer {
    const match *found;
    shard_reader *reader;
    sweep *pass;
    array_range *ranges; // Those of a parameter lie together.
    int64_t count;
    int64_t capacity;
    int64_t *firsts;     // For each parameter, and one more: where its ranges start.
    live_array *targets; // For each range. One with the format ABSENT is only checked.
    char *blob;
} transfer;

// Lists what this rank will read, and refuses an array of a wrong size or format. Call
// transfer_free even if this fails.
instep_status transfer_list(const instep_optimizer *optimizer, const match *found, transfer *made);

// Reads and checks all that the copy will need, and keeps only the blob. Between them, the ranks
// look at every file.
instep_status transfer_verify(const instep_optimizer *optimizer, const char *checkpoint,
                              transfer *listed);
void transfer_free(transfer *done);

// Once the optimizer holds all the state that it will: finds where each range goes, and gets the
// memory that it passes through. It changes nothing.
instep_status transfer_aim(instep_optimizer *optimizer, transfer *verified);

// State that the checkpoint lacks is cleared. The optimizer must be settled. Blocks.
instep_status transfer_copy(instep_optimizer *optimizer, const transfer *aimed);

// Saving a run, and going on with it. Without --checkpoint-dir these do nothing. All but the first
// are collective.
#pragma once

#include "common/options.h"

typedef struct checkpoints {
    instep_optimizer *optimizer;
    const training_options *options;
    uint64_t data_checksum; // Of the training samples.
    int64_t newest_step;    // Set by checkpoints_resume(): -1 while the folder has none.
} checkpoints;

typedef struct progress {
    int64_t step; // How many have been taken.
    double loss;  // The last one's. NaN if it was not read.
} progress;

// Makes SIGUSR1 and SIGTERM a request to save and stop. Call it before job_start(), which is slow.
void checkpoints_catch_signals(const training_options *options);

// Loads the newest checkpoint, if there is one. Options that contradict it end the job, and those
// that only change the run from here on get a note.
progress checkpoints_resume(checkpoints *saves);

// After each step: saves if that is due, and says whether the job has been asked to stop.
bool checkpoints_after_step(checkpoints *saves, progress now);

// Returns once `now` is safely in the folder.
void checkpoints_finish(checkpoints *saves, progress now);

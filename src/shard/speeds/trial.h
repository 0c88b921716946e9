// How fast a device streams through its memory, which is what an update waits for.
#pragma once

#include "single/runtime/device.h"

typedef struct speed_trial {
    instep_device *device;
    instep_memory source;
    instep_memory target;
} speed_trial;

// Allocates and compiles. Call speed_trial_end even if this fails.
instep_status speed_trial_prepare(instep_device *device, speed_trial *trial);

// In bytes a second. It takes about as long on any device, so that ranks that start together
// compete for memory and cores throughout, as they do in a step. Blocks.
instep_status speed_trial_run(const speed_trial *trial, double *speed);

void speed_trial_end(const speed_trial *trial);

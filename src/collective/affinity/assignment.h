// From what each rank of a host sees to the device that each takes. Pure: every rank that is given
// the same requests comes to the same answer.
#pragma once

#include "collective/affinity/cpu_mask.h"
#include "single/backend/backend.h"

// What a rank tells the others of its host.
typedef struct rank_request {
    int32_t rank;   // In the world.
    int32_t wanted; // The device that it must take, or -1.
    int32_t binds;
    cpu_mask cpus; // What its launcher gave it.
    device_list visible;
    int32_t distances[MAX_DEVICES]; // From `cpus` to each visible device.
} rank_request;

int count_gpus(const device_list *visible);

// chosen[r] is a position in requests[r].visible. `*shared` says whether some GPU has several
// ranks, which is an error unless `may_share`. `host` is for that message.
instep_status assign_devices(const char *host, int ranks, const rank_request *requests,
                             bool may_share, int *chosen, bool *shared);

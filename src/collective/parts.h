// An exchange's memory, cut up so that it can pass through the host a little at a time.
#pragma once

#include "collective/transport.h"

// ---- Parts. An all-reduce is cut into one part a rank too, as evenly as its elements allow.

// The same columns of every part. A shorter part may have fewer of them, or none.
typedef struct columns {
    int64_t offset;
    int64_t bytes;
} columns;

int64_t longest_part(const team *among, const exchange *job);

// The bytes of the most whole elements that fit in `room`, and at least of one.
int64_t whole_elements(const exchange *job, int64_t room);

// On a side that holds one part only, `part` is ignored.
instep_memory source_columns(const team *among, const exchange *job, int part, columns wanted);
instep_memory target_columns(const team *among, const exchange *job, int part, columns wanted);

// What an all-gather or an all-to-all has from this rank for itself stays on the device. For the
// other kinds this does nothing.
instep_status copy_own_part(const team *among, const exchange *job);

// Reduces `bytes` of `operand` into `result`. Both are on the host.
instep_status combine(const team *among, const exchange *job, const void *operand, void *result,
                      int64_t bytes);

// ---- Flows

// What an all-to-all or a swap has for one rank, or from it, as a single run of bytes.
typedef struct flow {
    instep_memory current; // What is left of the piece that is under way.
    const instep_memory *later;
    int64_t bytes;
} flow;

flow flow_to(const team *among, const exchange *job, int peer);
flow flow_from(const team *among, const exchange *job, int peer);

// Takes at most `most` bytes off the front.
flow flow_split(flow *whole, int64_t most);

// As device_download() and device_upload().
instep_status flow_download(instep_device *device, flow source, char *target);
instep_status flow_upload(instep_device *device, const char *source, flow target);

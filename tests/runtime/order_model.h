// A device that runs nothing, and keeps exact account of what is ordered before what. Work counts
// as done only when the host has been told so, or for a stream that has waited for it. So a missing
// event shows in every run, and not only when the timing is unlucky.
#pragma once

#include "single/runtime/device.h"

enum { MODEL_STREAMS = 8 };

// What the model leaves out, to show that it notices.
typedef enum model_flaw { NO_FLAW, IGNORES_WAITS, CALLS_ALL_REACHED } model_flaw;

typedef struct model_counts {
    int64_t faults; // Memory that was handed out or released while in use.
    int64_t driver_calls;
    int64_t calls_in_captures; // For events.
    int64_t buffers;
} model_counts;

extern model_counts model;

// What others leave of the device. Any thread may set it.
extern _Atomic int64_t model_capacity;

// With `is_flat`, handles are addresses; else buffers are shared up to a largest binding.
instep_device *model_open(bool is_flat, model_flaw flaw, uint64_t seed);

// Queues work on `memory`.
void model_use(const instep_stream *stream, instep_memory memory);

// Some work may use `memory` at any time, until all with that `reason` is queued on a stream.
void model_promise(const void *reason, instep_memory memory);
void model_keep_promises(const void *reason, const instep_stream *stream);

// Counts a fault if work on `stream` could meet any other on this new memory. Promises for
// `own_reason`, which may be null, are in its own order.
void model_check(const instep_stream *stream, instep_memory memory, const void *own_reason);

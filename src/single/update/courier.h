// What the host and the device send each other in a step. It goes through pinned memory, and the
// host may be several steps ahead, so each step in flight has its own.
#pragma once

#include "single/update/fused_step.h"
#include "single/update/work_list.h"

#include <instep/optimizer.h>

typedef struct flight {
    int64_t number;
    verdict *decided;
    step_settings *settings;
    u64 *census; // The tally without its squares.
    segment *segments;
    void *landed; // An event.
} flight;

typedef struct courier {
    instep_device *device;
    const step_tables *tables;
    pinned_memory staging;
    flight flights[INSTEP_STEPS_IN_FLIGHT];
    int64_t departures;
    bool *had_gradient; // For each tensor, what the device was last told.
    bool is_fresh;      // The device has been sent nothing yet.
    bool gradients_moved;
} courier;

// `previous` may be null. Call courier_free even if this fails.
instep_status courier_make(instep_device *device, const step_tables *tables,
                           const courier *previous, courier *made);
void courier_free(courier *post);

// Waits for the oldest flight, gives its outcome, and sends it off again.
instep_status courier_send(courier *post, const step_inputs *inputs, work_list *work,
                           step_outcome *earlier);

// Has the flight bring back the verdict.
instep_status courier_fetch(courier *post);

// The device must be idle.
void courier_forget_verdicts(courier *post);

// Blocks.
bool courier_has_unseen_mismatch(const courier *post);

bool measures_norm(const step_inputs *inputs);

static inline instep_memory census_in(instep_memory tally)
{
    const int64_t squares = TALLY_MICRO_BATCHES * (int64_t)sizeof(u64);
    return memory_part(tally, squares, tally.bytes - squares);
}

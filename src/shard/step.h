// The parts of a step, for closure.c to put together in its own way. Those that queue work or
// end a micro-batch are collective, and belong within TOGETHER.
#pragma once

#include "shard/engine.h"

// What queueing a verdict leaves for later.
typedef struct step_record {
    step_outcome earlier;   // Of INSTEP_STEPS_IN_FLIGHT verdicts ago.
    instep_memory settings; // The table that it was decided by, with the scheduled values.
} step_record;

// The method that needs a closure, or null.
const method_in_use *step_iterating_method(const instep_optimizer *optimizer);

instep_status step_check_outside_closure(const instep_optimizer *optimizer);

instep_status step_end_micro_batch(instep_optimizer *optimizer);
void step_begin_micro_batch(instep_optimizer *optimizer);

// Whether the other ranks have a turn more, in which this one must join their reductions.
bool step_lacks_padding(const instep_optimizer *optimizer);

// Ends the last micro-batch, takes that turn, and completes the sum; unless that is done.
instep_status step_reduce(instep_optimizer *optimizer);

// Forgets what was reported, in all micro-batches.
void step_begin_gradient(instep_optimizer *optimizer);

// The same for a gradient that was not used, so that the methods still hold their part of it.
void step_start_again(instep_optimizer *optimizer);

// A fingerprint of what must be the same on all ranks, beside the settings.
uint64_t step_history(const instep_optimizer *optimizer);

// Once the sum is complete. They point into the optimizer.
step_inputs step_inputs_now(const instep_optimizer *optimizer, bool is_probe);

// Once a step is queued, or replayed.
void step_count(instep_optimizer *optimizer);

// From the last micro-batch's end to the device's verdict on the gradient.
instep_status step_queue_verdict(instep_optimizer *optimizer, bool is_probe, step_record *record);

// After a verdict that is no probe: updates the weights, gathers them, and ends the step.
instep_status step_queue_update(instep_optimizer *optimizer);

// After a probe: SAM's move uphill.
instep_status step_queue_perturbation(instep_optimizer *optimizer);

// Puts back this rank's segments, if the weights are perturbed.
instep_status step_undo_perturbation(instep_optimizer *optimizer);

// The late errors. They do not last.
instep_status step_raise_alarm(const instep_optimizer *optimizer, const step_record *record);

// One device's part of a step: it measures the gradients, decides whether to clip or skip, and
// updates every tensor, without the host waiting for any of it.
//
//   fused_step_begin, fused_step_measure
//   (with several ranks: add up fused_step_tally)
//   fused_step_decide
//   for each pass: fused_step_advance, fused_step_pass (and add up fused_step_norms)
//   fused_step_end
#pragma once

#include "single/update/state.h"

typedef struct fused_step fused_step;

typedef struct step_inputs {
    const step_settings *settings; // The last two fields are filled in here.
    const double *options;         // MAX_OPTIONS for each group.
    const bool *has_gradient;      // For each tensor, on this rank.
    int64_t number;                // Of the step, for messages.
    int64_t micro_batches;
    int64_t all_micro_batches; // What those must add up to, on one rank at most; else -1.
    int ranks;
    bool is_probe;    // See `verdict`.
    uint64_t history; // A fingerprint of whatever else must be the same on all ranks.
} step_inputs;

// On the device. update/tables.h describes them.
typedef struct step_tables {
    instep_memory segments;   // A segment for each tensor.
    instep_memory constants;  // Its coefficients.
    instep_memory progresses; // Its progress.
    instep_memory settings;   // The step_settings and the groups' options, as the caller set them.
    instep_memory tally;
    instep_memory norms;
    instep_memory decided; // The verdict.
} step_tables;

// A verdict that has reached the host.
typedef struct step_outcome {
    verdict decided;
    int64_t number;
} step_outcome;

// Takes over `tensors`, even if it fails. `previous` may be null; otherwise its tensors are the
// first of these, and its counters carry over.
instep_status fused_step_create(instep_device *device, update_tensor *tensors, int32_t count,
                                int32_t groups, const fused_step *previous, fused_step **created);
void fused_step_destroy(fused_step *step);

const update_tensor *fused_step_tensor(const fused_step *step, int32_t tensor);
const step_tables *fused_step_tables(const fused_step *step);
void fused_step_move_gradient(fused_step *step, int32_t tensor, instep_memory gradient);
int64_t fused_step_bytes(const fused_step *step, purpose use);

// Sends the inputs. `earlier` gets the outcome of INSTEP_STEPS_IN_FLIGHT begins ago, or zeros.
// In a capture nothing is sent or fetched: call this and fused_step_end around each replay too.
instep_status fused_step_begin(fused_step *step, const step_inputs *inputs, step_outcome *earlier);
instep_status fused_step_measure(const fused_step *step);

// An array of int64. Leave the squares out if every rank has measured the whole gradient.
instep_memory fused_step_tally(const fused_step *step, bool with_squares);

// `settings` is the table of that name, or a copy with scheduled values. The kernels after this one
// use it too. `scaler` holds a loss_scaler.
instep_status fused_step_decide(fused_step *step, instep_memory settings, instep_memory scaler);

// Derives the constants for `pass`; before pass 0 it also counts the step. PASS_WRAP needs none.
instep_status fused_step_advance(const fused_step *step, int pass);
instep_status fused_step_pass(const fused_step *step, int pass);

// The same for the tensors from `first` up to `end`.
instep_status fused_step_pass_over(const fused_step *step, int pass, int32_t first, int32_t end);

// The most passes that any tensor's rule has; at least 1.
int fused_step_pass_count(const fused_step *step);

// An array of int64, which is empty if the pass takes no norms.
instep_memory fused_step_norms(const fused_step *step, int pass);

instep_status fused_step_end(fused_step *step);

// Between steps: advances to a pass that needs no gradient, and runs it.
instep_status fused_step_run_alone(const fused_step *step, int pass);

// After the tensor's weights were changed from outside: clears their remainders, and has
// PASS_REMEMBER act on them again. It blocks if the remainders are offloaded.
instep_status fused_step_forget_weights(const fused_step *step, int32_t tensor);

// Zeroes the tensor's counters, as before its first step.
instep_status fused_step_forget_progress(const fused_step *step, int32_t tensor);

// PASS_REMEMBER, where this is the only tensor that awaits it. Without Lookahead it does nothing.
instep_status fused_step_remember(const fused_step *step, int32_t tensor);

// These block.

// For a run that goes on from elsewhere: gives each tensor a new seed, and forgets every verdict,
// those in flight too.
instep_status fused_step_restart(fused_step *step, const u64 *seeds);

bool fused_step_has_unseen_mismatch(const fused_step *step);
instep_status fused_step_read_verdict(const fused_step *step, verdict *last);
instep_status fused_step_read_progress(const fused_step *step, int32_t tensor, progress *result);

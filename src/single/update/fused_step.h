// One device's part of a step: it measures the gradients, decides whether to clip or skip, and
// updates every tensor, without the host waiting for any of it.
//
//   fused_step_measure
//   (with several ranks: add up fused_step_tally)
//   fused_step_apply
#pragma once

#include "single/update/state.h"

typedef struct fused_step fused_step;

typedef struct step_inputs {
    const step_settings *settings; // The last two fields are filled in here.
    const double *options;         // MAX_OPTIONS for each group.
    const bool *has_gradient;      // For each tensor, on this rank.
    int64_t micro_batches;
    int ranks;
    uint64_t history; // A fingerprint of whatever else must be the same on all ranks.
} step_inputs;

// Takes over `tensors`, even if it fails. `previous` may be null; otherwise its tensors are the
// first of these, and its counters carry over.
instep_status fused_step_create(instep_device *device, update_tensor *tensors, int32_t count,
                                int32_t groups, const fused_step *previous, fused_step **created);
void fused_step_destroy(fused_step *step);

const update_tensor *fused_step_tensor(const fused_step *step, int32_t tensor);
void fused_step_move_gradient(fused_step *step, int32_t tensor, instep_memory gradient);
int64_t fused_step_table_bytes(const fused_step *step);

// `earlier` gets the verdict of INSTEP_STEPS_IN_FLIGHT steps ago, or zeros.
instep_status fused_step_measure(fused_step *step, const step_inputs *inputs, verdict *earlier);

// An array of int64. Leave the squares out if every rank has measured the whole gradient.
instep_memory fused_step_tally(const fused_step *step, bool with_squares);

instep_status fused_step_apply(fused_step *step);

// These block.
bool fused_step_has_unseen_mismatch(const fused_step *step);
instep_status fused_step_read_verdict(const fused_step *step, verdict *last);
instep_status fused_step_read_progress(const fused_step *step, int32_t tensor, progress *result);

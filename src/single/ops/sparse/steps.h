// Launching the steps of kernels/ops/sparse/steps.h.
#pragma once

#include "single/ops/launch.h"

#include "ops/sparse/steps.h"

#define STEP_NUMBER(step) STEP_##step,
typedef enum sparse_step { SPARSE_STEPS(STEP_NUMBER) } sparse_step;

// For STEP_mark_word, `threads` is a multiple of MARK_BITS.
instep_status sparse_run_step(instep_stream *stream, sparse_step step, int64_t threads,
                              step_parameters given);

void sparse_visit_kernels(kernel_visitor *visit);

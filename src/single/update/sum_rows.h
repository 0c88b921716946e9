// Adding gradients up in fp32: those of several micro-batches, or of several ranks.
#pragma once

#include "single/runtime/kernel.h"

// For rows of fp32 or bf16.
kernel_request sum_rows_request(instep_dtype type);

// `source` holds whole rows of as many elements as `target`. They are added in order, onto the
// target if `keeps_target`, and else onto zero.
instep_status sum_rows(instep_device *device, instep_dtype type, instep_memory source,
                       bool keeps_target, instep_memory target);

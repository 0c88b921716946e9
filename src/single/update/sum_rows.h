// Adding gradients up: those of several micro-batches, or of several ranks.
#pragma once

#include "single/runtime/kernel.h"

// The type that gradients of `type` are added in.
static inline instep_dtype sum_type(instep_dtype type)
{
    return type == INSTEP_FP64 ? INSTEP_FP64 : INSTEP_FP32;
}

kernel_request sum_rows_request(instep_dtype type);

// `target` is of the sum_type. `source` holds whole rows of as many elements as `target`. They are
// added in order, onto the target if `keeps_target`, and else onto zero.
instep_status sum_rows(instep_device *device, instep_dtype type, instep_memory source,
                       bool keeps_target, instep_memory target);

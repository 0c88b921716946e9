// Turns a sum into a mean. Transports only sum: NCCL's own mean multiplies by a rounded 1 / ranks.
#pragma once

#include "single/runtime/kernel.h"

kernel_request divide_request(void);

// In place, for fp32 and fp64.
instep_status device_divide(instep_device *device, instep_dtype dtype, double divisor,
                            instep_memory values);

// A fill as a kernel, for a backend whose driver has none that works.
#pragma once

#include "single/runtime/kernel.h"

kernel_request fill_request(void);
instep_status fill_by_kernel(instep_device *device, uint8_t value, instep_memory target);

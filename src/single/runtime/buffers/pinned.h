// The caller's pinned memory.
#pragma once

#include "single/runtime/device.h"

// Refuses host memory that a queued copy cannot use. A driver would block, or read it too late.
instep_status pinned_check(instep_device *device, const char *what, const void *data,
                           int64_t bytes);

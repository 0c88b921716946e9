// Every kernel that the operations can build.
#pragma once

#include "single/runtime/kernel.h"

typedef enum ops_kernel {
    OPS_COLUMN_SUMS,
    OPS_ARGMAX,
} ops_kernel;

int ops_kernel_count(void);
kernel_request ops_kernel_request(int index);

// Builds the kernel if this is its first use, and queues it. With no groups it does neither.
instep_status ops_launch(instep_device *device, ops_kernel which, int64_t groups,
                         const kernel_arguments *arguments);

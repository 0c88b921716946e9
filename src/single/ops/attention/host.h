// The CPU's twins of the attention kernels.
#pragma once

#include "single/runtime/host_kernel.h"

#include "ops/attention/sweep.h"

#include <instep/ops/attention.h>

enum { HOST_OWN_ROWS = 16 };

// By the type of their arithmetic.
extern host_function *const *const attention_in_fp32;
extern host_function *const *const attention_in_fp64;

#define NUMBER FP32
#include "single/ops/attention/host_sweep.h"

HOST_KERNEL(versions, sweep_groups);
host_function *const *const attention_in_fp32 = versions;

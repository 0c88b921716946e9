#define NUMBER FP64
#include "single/ops/attention/host_sweep.h"

HOST_KERNEL_ONCE(versions, sweep_groups);
host_function *const *const attention_in_fp64 = versions;

#define NUMBER FP32
#include "single/ops/elementwise/host_map.h"

HOST_KERNEL(versions, map_groups);
host_function *const *const map_in_fp32 = versions;

#define NUMBER FP64
#include "single/ops/elementwise/host_map.h"

HOST_KERNEL_ONCE(versions, map_groups);
host_function *const *const map_in_fp64 = versions;

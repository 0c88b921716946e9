#define NUMBER INT64
#include "single/ops/elementwise/host_map.h"

HOST_KERNEL_ONCE(versions, map_groups);
host_function *const *const map_in_int64 = versions;

#define REAL_TYPE FP64
#include "shard/methods/adafactor/host_sweep.h"

host_function *const *const adafactor_sweep_fp64 = sweep_on_host;

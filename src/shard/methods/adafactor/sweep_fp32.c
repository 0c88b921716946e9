#define REAL_TYPE FP32
#include "shard/methods/adafactor/host_sweep.h"

host_function *const *const adafactor_sweep_fp32 = sweep_on_host;

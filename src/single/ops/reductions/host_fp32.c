#define NUMBER FP32
#include "single/ops/reductions/host_lines.h"

const host_twins twins_in_fp32 = {reduce_on_host, scan_on_host};

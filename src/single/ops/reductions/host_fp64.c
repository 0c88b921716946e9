#define NUMBER FP64
#include "single/ops/reductions/host_lines.h"

const host_twins twins_in_fp64 = {reduce_on_host, scan_on_host};

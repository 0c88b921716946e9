#define NUMBER INT64
#include "single/ops/reductions/host_lines.h"

const host_twins twins_in_int64 = {reduce_on_host, scan_on_host};

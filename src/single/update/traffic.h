// The bytes that a step's kernels read and write, for the profiler. The host cannot know of a step
// that the device skips, and leaves out Lookahead's weights, which are seldom touched.
#pragma once

#include "single/update/work_list.h"

// For the blocks of `range`, which lie in `run`.
int64_t traffic_bytes(const work_list *list, const work_run *run, const launch_range *range);

// Ranges for a tool such as Nsight Systems, in the NVTX domain "instep".
#pragma once

#include "single/runtime/profiler/spans.h"

// The others may be called only if it is.
bool nvtx_tool_is_attached(void);

// The end takes what the beginning gave.
uint64_t nvtx_begin(const work_span *what);
void nvtx_end(uint64_t range);

// The CPU's twins of the kernels in kernels/ops/indexing/runs.cl and add.cl.
#pragma once

#include "single/runtime/host_kernel.h"

extern host_function *const *const make_entries_on_host;
extern host_function *const *const plan_runs_on_host;
extern host_function *const *const add_chunks_on_host;
extern host_function *const *const add_runs_on_host;

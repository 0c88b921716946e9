// The CPU's twins of the kernels that reduce and scan. There a team is one lane, with a long pack.
#pragma once

#include "single/runtime/host_kernel.h"

enum { HOST_PACK = 256, HOST_TURNS = 32, HOST_GROUP_ELEMENTS = 2048 };

typedef struct host_twins {
    host_function *const *reduce;
    host_function *const *scan;
} host_twins;

// By the type of their arithmetic.
extern const host_twins twins_in_fp32;
extern const host_twins twins_in_fp64;
extern const host_twins twins_in_int64;

const host_twins *twins_in(instep_dtype arithmetic);

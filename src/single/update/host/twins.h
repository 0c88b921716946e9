// The CPU's twins of the kernels in kernels/update/.
//
// They take a block at a time, as plain arrays of `real` that the compiler can vectorise. Other
// formats are converted through buffers that stay in the cache. So only a rule's own loop is
// compiled for each rule, and no combination of formats needs code of its own.
#pragma once

#include "single/backend/backend.h"

typedef struct element_twins {
    host_function *const *measure;
    host_function *const *update;
} element_twins;

extern const element_twins fp32_twins;
extern const element_twins fp64_twins;
extern host_function *const *const decide_twin;
extern host_function *const *const advance_twin;

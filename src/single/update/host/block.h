// What the twin of update.cl hands a rule's own loop, for one REAL_TYPE.
#pragma once

#include "update/formats.h"

typedef struct host_block {
    int pass;
    real gradient_factor;
    const real *values; // The rule's.
    real *arrays[ARRAY_COUNT];
    real *squares[MAX_NORMS];
} host_block;

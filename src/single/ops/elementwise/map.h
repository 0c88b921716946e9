// Running one element-wise operation over operands that have been checked, and have one shape.
#pragma once

#include "single/ops/operand.h"

#include "ops/elementwise/walk.h"

typedef struct map_job {
    int operation;
    int form;
    double scalar;
    const operand *slots[MAP_SLOTS]; // Null where empty. Inputs and outputs fill from their first.
} map_job;

instep_status map_run(instep_stream *stream, const map_job *job);

// The checks on matrices that go into a routine, or come out of it: see
// kernels/ops/solvers/inspect.h.
#pragma once

#include "single/ops/launch.h"
#include "single/ops/solvers/routines.h"

#include "ops/solvers/inspect.h"

typedef struct inspection {
    inspection_kind kind;
    instep_dtype type;
    int64_t count;
    column_batch matrices;
    double tolerance;
    int number;
    bool marks_each;
    instep_memory record; // It starts as zeros.
} inspection;

instep_status inspect(instep_stream *stream, const inspection *asked);

static inline column_batch infos_as_batch(instep_memory infos)
{
    return (column_batch){infos, 1, 1, 1};
}

kernel_request inspect_request(instep_dtype type, inspection_kind kind);

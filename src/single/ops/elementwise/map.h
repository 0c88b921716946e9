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

// ---- For WebGPU, where a thread takes one pack

enum { MAP_WGSL_PACK = 4 };

// Copies and fills take every type, and the others none of 64 bits.
instep_status map_require_wgsl_types(const map_job *job);

typedef struct map_wgsl {
    char insert[256]; // In map.wgsl.
} map_wgsl;

void map_write_wgsl(const map_parameters *given, int arithmetic, map_wgsl *text);

// If an operand is beyond a kernel's reach, the dimension that it spans most along. Else -1.
int map_dim_to_cut(const map_job *job);

instep_status map_run_in_halves(instep_stream *stream, const map_job *job, int dim);

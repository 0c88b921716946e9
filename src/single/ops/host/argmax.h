// The CPU's twin of kernels/ops/argmax.cl.
#pragma once

#include "base/arithmetic.h"
#include "single/runtime/host_kernel.h"

#include "ops/argmax.h"

FUNCTION void argmax_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const matrix_layout layout = *(const matrix_layout *)launch->parameters;
    const float *matrix = launch->memory[0];
    i64 *indexes = launch->memory[1];
    const i64 stop = smaller(end * layout.group_rows, layout.rows);
    for (i64 row = first * layout.group_rows; row < stop; row++) {
        indexes[row] = best_column(matrix + row * layout.columns, 0, layout.columns, 1);
    }
}

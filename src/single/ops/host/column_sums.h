// The CPU's twin of kernels/ops/column_sums.cl. It adds in the same order.
#pragma once

#include "base/arithmetic.h"
#include "single/runtime/host_kernel.h"

#include "ops/layout.h"

FUNCTION void column_sums_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const matrix_layout layout = *(const matrix_layout *)launch->parameters;
    for (i64 group = first; group < end; group++) {
        const float *matrix = (const float *)launch->memory[0] + group * LANES;
        float *sums = (float *)launch->memory[1] + group * LANES;
        const i64 lanes = smaller(LANES, layout.columns - group * LANES);

        float parts[TEAMS][LANES] = {{0}};
        for (i64 row = 0; row < layout.rows; row++) {
            for (i64 lane = 0; lane < lanes; lane++) {
                parts[row % TEAMS][lane] += matrix[row * layout.columns + lane];
            }
        }
        for (i64 lane = 0; lane < lanes; lane++) {
            float sum = 0;
            for (int team = 0; team < TEAMS; team++) {
                sum += parts[team][lane];
            }
            sums[lane] = sum;
        }
    }
}

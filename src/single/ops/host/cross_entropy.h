// The CPU's twin of kernels/ops/cross_entropy.cl. It adds in the same order.
#pragma once

#include "base/arithmetic.h"
#include "single/runtime/host_kernel.h"

#include "ops/cross_entropy.h"

FUNCTION void cross_entropy_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const cross_entropy_parameters *parameters = launch->parameters;
    const matrix_layout layout = parameters->layout;
    const i64 *labels = launch->memory[1];
    float *losses = launch->memory[2];

    const i64 stop = smaller(end * layout.group_rows, layout.rows);
    for (i64 row = first * layout.group_rows; row < stop; row++) {
        const float *logits = (const float *)launch->memory[0] + row * layout.columns;
        float *gradient = (float *)launch->memory[3] + row * layout.columns;

        softmax distribution = {.peak = largest(logits, 0, layout.columns, 1)};
        for (i64 lane = 0; lane < smaller(LANES, layout.columns); lane++) {
            distribution.sum +=
                sum_exponentials(logits, lane, layout.columns, LANES, distribution.peak);
        }
        losses[row] =
            row_loss(logits, row, layout.columns, labels[row], distribution, launch->memory[4]);
        if (parameters->wants_gradient) {
            write_gradient(logits, 0, layout.columns, 1, labels[row], distribution,
                           parameters->scale, gradient);
        }
    }
}

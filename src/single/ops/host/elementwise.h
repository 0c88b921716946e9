// The CPU's twin of kernels/ops/elementwise.cl.
#pragma once

#include "base/arithmetic.h"
#include "single/runtime/host_kernel.h"

#include "ops/elementwise.h"

FUNCTION void elementwise_groups(int operation, int source, int target, const host_launch *launch,
                                 int64_t first, int64_t end)
{
    const elementwise_parameters parameters = *(const elementwise_parameters *)launch->parameters;
    const void *left = launch->memory[0];
    const void *right = launch->memory[1];
    void *result = launch->memory[2];

    // In runs that end where `right` starts over, so that the inner loop has no division.
    const i64 period = operation == ADD_TO_ROWS ? parameters.right_count : parameters.count;
    const i64 stop = smaller(end * GROUP_ELEMENTS, parameters.count);
    for (i64 start = first * GROUP_ELEMENTS; start < stop;) {
        const i64 right_start = start % period;
        const i64 run = smaller(stop - start, period - right_start);
#pragma omp simd
        for (i64 i = 0; i < run; i++) {
            const i64 right_index = operation == TIMES_SCALAR ? 0 : right_start + i;
            const float a = load_element(source, target, left, start + i);
            const float b = load_element(source, target, right, right_index);
            store_element(target, result, start + i, apply(operation, a, b, parameters.factor));
        }
        start += run;
    }
}

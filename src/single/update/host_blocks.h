// What the step's kernels share on the CPU. They work a block at a time, on plain arrays of floats
// that the compiler can vectorise; other types are converted through a buffer that stays in cache.
#pragma once

#include "single/runtime/host_kernel.h"

#include "update/tables.h"

// A block's gradients as floats: where they are, or else in `buffer`.
FUNCTION const float *gradients_as_floats(int type, const void *gradients, int count,
                                          float *restrict buffer)
{
    if (type == FP32) {
        return gradients;
    }
    for (int i = 0; i < count; i++) {
        buffer[i] = load_float(BF16, gradients, i);
    }
    return buffer;
}

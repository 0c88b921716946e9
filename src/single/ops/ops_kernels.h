// Every kernel that the operations can build.
#pragma once

#include "single/runtime/kernel.h"

// X(kernel, operation, source, target) for each cast.
#define OPS_CASTS(X)                                                                               \
    X(OPS_FP64_TO_FP32, COPY, FP64, FP32)                                                          \
    X(OPS_FP64_TO_BF16, COPY, FP64, BF16)                                                          \
    X(OPS_FP64_TO_FP16, COPY, FP64, FP16)                                                          \
    X(OPS_FP32_TO_FP64, COPY, FP32, FP64)                                                          \
    X(OPS_FP32_TO_BF16, COPY, FP32, BF16)                                                          \
    X(OPS_FP32_TO_FP16, COPY, FP32, FP16)                                                          \
    X(OPS_BF16_TO_FP64, COPY, BF16, FP64)                                                          \
    X(OPS_BF16_TO_FP32, COPY, BF16, FP32)                                                          \
    X(OPS_BF16_TO_FP16, COPY, BF16, FP16)                                                          \
    X(OPS_FP16_TO_FP64, COPY, FP16, FP64)                                                          \
    X(OPS_FP16_TO_FP32, COPY, FP16, FP32)                                                          \
    X(OPS_FP16_TO_BF16, COPY, FP16, BF16)

#define OPS_CAST_NAME(id, operation, source, target) id,

typedef enum ops_kernel {
    OPS_SCALE,
    OPS_TIMES_SCALAR,
    OPS_RELU,
    OPS_RELU_BACKWARD,
    OPS_BIAS_ADD,
    OPS_COLUMN_SUMS,
    OPS_CROSS_ENTROPY,
    OPS_ARGMAX,
    OPS_CASTS(OPS_CAST_NAME)
} ops_kernel;

// For two different floating-point types.
ops_kernel ops_cast_kernel(instep_dtype source, instep_dtype target);

int ops_kernel_count(void);
kernel_request ops_kernel_request(int index);

// Builds the kernel if this is its first use, and queues it. With no groups it does neither.
instep_status ops_launch(instep_device *device, ops_kernel which, int64_t groups,
                         const kernel_arguments *arguments);

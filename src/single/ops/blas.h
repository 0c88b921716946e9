// The vendors' matrix multiplications, one a backend.
#pragma once

#include "base/library.h"
#include "single/runtime/device.h"

// Each of these, and its function below, exists only if the build has that part.
extern shared_library cublas_library, clblast_library, openblas_library;

// Row-major. Its stride is the number of elements from one stored row to the next.
typedef struct blas_matrix {
    instep_memory memory;
    int stride;
    bool transposed;
} blas_matrix;

// Only where handles are addresses.
static inline float *blas_elements(blas_matrix matrix)
{
    return (float *)((char *)matrix.memory.handle + matrix.memory.offset);
}

// c[m, n] = alpha a[m, k] b[k, n] + beta c, in fp32. No size is zero.
typedef struct blas_product {
    int m, n, k;
    float alpha, beta;
    blas_matrix a, b, c;
} blas_product;

// Each queues the product on the device's stream. The library is loaded and the device current.
instep_status cublas_multiply(instep_device *device, const blas_product *product);
instep_status clblast_multiply(instep_device *device, const blas_product *product);
instep_status openblas_multiply(instep_device *device, const blas_product *product);

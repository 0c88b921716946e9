// The vendors' matrix multiplications, one a backend.
#pragma once

#include "base/library.h"
#include "single/runtime/device.h"

// All three always exist. One that the build left out fails to load, and says so.
extern shared_library cublas_library, clblast_library, openblas_library;

#define BLAS_LEFT_OUT(title)                                                                       \
    {                                                                                              \
        .name = (title), .tried = true,                                                            \
        .outcome = {INSTEP_ERROR_UNAVAILABLE, title " is unavailable: this build left it out"},    \
    }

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

// Each queues the product on the device's stream. It exists if its library was built in, and needs
// that library loaded and the device current.
instep_status cublas_multiply(instep_device *device, const blas_product *product);
instep_status clblast_multiply(instep_device *device, const blas_product *product);
instep_status openblas_multiply(instep_device *device, const blas_product *product);

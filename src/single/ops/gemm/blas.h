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
    int64_t spacing; // In a batch: the elements from one matrix to the next.
} blas_matrix;

// What a product's bits may depend on, beside its operands and the kind of device.
typedef enum blas_freedom {
    BLAS_FIXED = 0, // Nothing. The matrices of a batch go one by one.
    BLAS_BATCHED,   // The size of the batch.
    BLAS_TUNED,  // That, and which of the library's kernels was the fastest when they were timed.
    BLAS_TUNING, // The same, and the call may block to time them.
} blas_freedom;

// cuBLAS chooses its kernels by how the matrices are aligned, up to this many bytes.
enum { BLAS_ALIGNMENT = 256 };

// c[m, n] = alpha a[m, k] b[k, n] + beta c, for each matrix of a batch. No size is zero.
typedef struct blas_product {
    instep_dtype type; // fp32, or on CUDA also fp16. The sums are in fp32.
    int count;
    int m, n, k;
    float alpha, beta;
    blas_matrix a, b, c;
    blas_freedom freedom;
} blas_product;

// Loads the device's library. `user` says in the message what needs it.
instep_status blas_load(const instep_device *device, const char *user);

// Queues the product on the device's stream, after blas_load().
instep_status blas_multiply(instep_device *device, const blas_product *product);

// The same for one product, with copies in place of the matrices that lack BLAS_ALIGNMENT.
instep_status blas_multiply_aligned(instep_device *device, const blas_product *product);

// The parts of blas_multiply(). The device is current, and only cuBLAS is given batches.
instep_status cublas_multiply(instep_device *device, const blas_product *product);
instep_status clblast_multiply(instep_device *device, const blas_product *product);
instep_status openblas_multiply(instep_device *device, const blas_product *product);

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
    BLAS_ANYWHERE,  // The same, though the matrices need only BLAS_LEAST_ALIGNMENT.
    BLAS_TUNED,     // The batch, and which of the library's kernels was the fastest when timed.
    BLAS_TUNING,    // The same, and the call may block to time them.
} blas_freedom;

// Left to itself, cuBLAS chooses its kernels by how the matrices are aligned, up to BLAS_ALIGNMENT
// bytes. Its fast ones need no more than BLAS_LEAST_ALIGNMENT.
enum { BLAS_ALIGNMENT = 256, BLAS_LEAST_ALIGNMENT = 16 };

// c[m, n] = alpha a[m, k] b[k, n] + beta c, for each matrix of a batch. No size is zero.
typedef struct blas_product {
    instep_dtype type;        // One of the vendor's. The sums are in fp32, or in fp64 for fp64.
    instep_dtype result_type; // By default the same. It may be fp32 if that has 16 bits.
    int64_t count;
    int m, n, k;
    double alpha, beta;
    blas_matrix a, b, c; // `c` is not transposed.
    blas_freedom freedom;
    bool allows_tf32;
} blas_product;

static inline instep_dtype blas_result_type(const blas_product *product)
{
    return dtype_or(product->result_type, product->type);
}

// So many products of the batch, from `first` on.
blas_product blas_part(const blas_product *product, int64_t first, int64_t count);

typedef struct blas_vendor {
    const char *name;
    unsigned types;          // As in operand.h. gemm_multiply() widens the others to fp32.
    int alignment;           // In bytes. gemm_multiply() copies the matrices that lack it.
    int most_matrices;       // In the batch of one call.
    shared_library *library; // Null if the build left it out.
    instep_status (*multiply)(instep_device *device, const blas_product *product);
} blas_vendor;

const blas_vendor *blas_vendor_of(const instep_device *device);

// Loads the device's library. `user` says in the message what needs it.
instep_status blas_load(const instep_device *device, const char *user);

// Queues the product on the device's stream, after blas_load().
instep_status blas_multiply(instep_device *device, const blas_product *product);

// WebGPU's, which is instep's own kernel, and so needs no library and is launched as any other.
instep_status wgsl_multiply(instep_device *device, const blas_product *product);

// The vendors' own. The device is current.
instep_status cublas_multiply(instep_device *device, const blas_product *product);
instep_status clblast_multiply(instep_device *device, const blas_product *product);
instep_status openblas_multiply(instep_device *device, const blas_product *product);

// Between these, OpenBLAS works on its caller's thread alone, if that has called
// omp_set_num_threads(1). The first gives the number of threads that should call it at once.
int openblas_hold_threads(const instep_device *device);
void openblas_release_threads(void);

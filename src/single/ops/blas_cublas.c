#include "single/ops/blas.h"

#include <cublas_v2.h>

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(cublasGetProperty) X(cublasGetStatusString)                                                  \
    X(cublasCreate) X(cublasDestroy) X(cublasSetStream) X(cublasSetMathMode)                       \
    X(cublasGemmStridedBatchedEx)
// clang-format on

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} cublas;

#define SYMBOL(name) LIBRARY_SYMBOL(cublas, name)
static const library_symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

#define CUBLAS(function, ...) check(#function, cublas.function(__VA_ARGS__))

static instep_status check(const char *function, cublasStatus_t result)
{
    if (result == CUBLAS_STATUS_SUCCESS) {
        return INSTEP_OK;
    }
    return FAIL(result == CUBLAS_STATUS_ALLOC_FAILED ? INSTEP_ERROR_MEMORY : INSTEP_ERROR_DEVICE,
                "%s failed: %s", function, cublas.cublasGetStatusString(result));
}

static instep_status start(shared_library *library)
{
    int major = 0;
    int minor = 0;
    int patch = 0;
    TRY(CUBLAS(cublasGetProperty, MAJOR_VERSION, &major));
    TRY(CUBLAS(cublasGetProperty, MINOR_VERSION, &minor));
    TRY(CUBLAS(cublasGetProperty, PATCH_LEVEL, &patch));
    FORMAT_TEXT(library->version, "%d.%d.%d", major, minor, patch);
    return INSTEP_OK;
}

shared_library cublas_library = {
    .name = "cuBLAS",
    .file = "libcublas.so." STRING(CUBLAS_VER_MAJOR),
    .folder = INSTEP_CUBLAS_FOLDER,
    .symbols = symbols,
    .start = start,
};

static void destroy_handle(void *handle)
{
    cublas.cublasDestroy(handle);
}

// A new handle uses neither TF32 nor atomics, and nobody else can change ours.
static instep_status get_handle(instep_device *device, cublasHandle_t *handle)
{
    *handle = device_attached(device, &cublas_library);
    if (*handle) {
        return INSTEP_OK;
    }
    TRY(CUBLAS(cublasCreate, handle));
    TRY(device_attach(device, &cublas_library, *handle, destroy_handle));
    return CUBLAS(cublasSetMathMode, *handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

static cublasOperation_t operation_on(blas_matrix matrix)
{
    return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

instep_status cublas_multiply(instep_device *device, const blas_product *product)
{
    cublasHandle_t handle = NULL;
    TRY(get_handle(device, &handle));
    TRY(CUBLAS(cublasSetStream, handle, device->stream));

    // cuBLAS is column-major, so it sees every matrix transposed. Ask it for c' = b' a'.
    const blas_matrix a = product->a;
    const blas_matrix b = product->b;
    const blas_matrix c = product->c;
    const cudaDataType type = product->type == INSTEP_FP16 ? CUDA_R_16F : CUDA_R_32F;
    return CUBLAS(cublasGemmStridedBatchedEx, handle, operation_on(b), operation_on(a), product->n,
                  product->m, product->k, &product->alpha, memory_pointer(b.memory), type, b.stride,
                  b.spacing, memory_pointer(a.memory), type, a.stride, a.spacing, &product->beta,
                  memory_pointer(c.memory), type, c.stride, c.spacing, product->count,
                  CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

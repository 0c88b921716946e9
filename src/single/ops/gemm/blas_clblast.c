#include "single/ops/gemm/blas.h"

#include "base/signals.h"

#include <clblast_c.h>
#include <limits.h>

#define FUNCTIONS(X) X(CLBlastSgemm) X(CLBlastDgemm) X(CLBlastClearCache)

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} clblast;

#define SYMBOL(name) LIBRARY_SYMBOL(clblast, name)
static const library_symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

// CLBlast cannot be asked for its version.
static instep_status start(shared_library *library)
{
    FORMAT_TEXT(library->version, "built for %d.%d", CLBLAST_VERSION_MAJOR, CLBLAST_VERSION_MINOR);
    return INSTEP_OK;
}

shared_library clblast_library = {
    .name = "CLBlast",
    .file = "libclblast.so." STRING(CLBLAST_VERSION_MAJOR),
    .folder = INSTEP_CLBLAST_FOLDER,
    .symbols = symbols,
    .start = start,
};

// CLBlast's cached programs would keep the context alive after the device closes.
static void clear_cache(void *unused)
{
    (void)unused;
    if (!clblast_library.was_in_process) {
        clblast.CLBlastClearCache();
    }
}

static CLBlastTranspose operation_on(blas_matrix matrix)
{
    return matrix.transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

// CLBlast's kernels index with int, from the start of the buffer.
static bool is_within_reach(blas_matrix matrix, int64_t size)
{
    return (matrix.memory.offset + matrix.memory.bytes) / size <= INT_MAX;
}

static instep_status multiply(cl_command_queue queue, const blas_product *product)
{
    const blas_matrix a = product->a;
    const blas_matrix b = product->b;
    const blas_matrix c = product->c;
    const int64_t size = instep_dtype_size(product->type);
    if (!is_within_reach(a, size) || !is_within_reach(b, size) || !is_within_reach(c, size)) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "on opencl a matrix to be multiplied must lie in the "
                                              "first 2^31 elements of its buffer");
    }
#define MATRIX(matrix) (matrix).memory.handle, (matrix).memory.offset / size, (matrix).stride
#define GEMM(function, number)                                                                     \
    clblast.function(CLBlastLayoutRowMajor, operation_on(a), operation_on(b), product->m,          \
                     product->n, product->k, (number)product->alpha, MATRIX(a), MATRIX(b),         \
                     (number)product->beta, MATRIX(c), &queue, NULL)
    const CLBlastStatusCode result =
        product->type == INSTEP_FP64 ? GEMM(CLBlastDgemm, double) : GEMM(CLBlastSgemm, float);
    if (result == CLBlastSuccess) {
        return INSTEP_OK;
    }
    return FAIL(result == CLBlastTempBufferAllocFailure ? INSTEP_ERROR_MEMORY : INSTEP_ERROR_DEVICE,
                "CLBlast's product failed with CLBlastStatusCode %d", result);
}

instep_status clblast_multiply(instep_device *device, const blas_product *product)
{
    if (device_attached(device->root, &clblast_library)) {
        return multiply(device->stream, product);
    }
    TRY(device_attach(device->root, &clblast_library, &clblast_library, clear_cache));

    // The first product on a device runs the driver's compiler.
    signal_handlers handlers;
    signals_save(&handlers);
    const instep_status status = multiply(device->stream, product);
    signals_restore(&handlers);
    return status;
}

#include "single/ops/elementwise/elementwise.h"
#include "single/ops/gemm/blas.h"
#include "single/runtime/graph/graph.h"
#include "single/runtime/profiler/spans.h"

#include <instep/ops.h>

#include <limits.h>

static const struct {
    const char *name;
    shared_library *library; // Null if the build left it out.
    instep_status (*multiply)(instep_device *device, const blas_product *product);
} vendors[] = {
    [INSTEP_BACKEND_CUDA].name = "cuBLAS",
#if INSTEP_HAS_CUBLAS
    [INSTEP_BACKEND_CUDA].library = &cublas_library,
    [INSTEP_BACKEND_CUDA].multiply = cublas_multiply,
#endif
    [INSTEP_BACKEND_OPENCL].name = "CLBlast",
#if INSTEP_HAS_CLBLAST
    [INSTEP_BACKEND_OPENCL].library = &clblast_library,
    [INSTEP_BACKEND_OPENCL].multiply = clblast_multiply,
#endif
    [INSTEP_BACKEND_CPU].name = "OpenBLAS",
#if INSTEP_HAS_OPENBLAS
    [INSTEP_BACKEND_CPU].library = &openblas_library,
    [INSTEP_BACKEND_CPU].multiply = openblas_multiply,
#endif
};

instep_status blas_load(const instep_device *device, const char *user)
{
    const instep_backend id = device->info.backend;
    if (device->backend->only_counts) {
        return INSTEP_OK;
    }
    if (device->backend->compiles_wgsl) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "%s multiplies matrices, which the %s backend cannot: use cuda, opencl or cpu",
                    user, instep_backend_name(id));
    }
    if (!vendors[id].library) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE,
                    "%s on the %s backend needs %s, which was left out when instep was built; "
                    "install its headers and build again",
                    user, instep_backend_name(id), vendors[id].name);
    }
    return library_load(vendors[id].library);
}

static void move_to_next(blas_matrix *matrix, instep_dtype type)
{
    const int64_t bytes = matrix->spacing * instep_dtype_size(type);
    matrix->memory = memory_part(matrix->memory, bytes, matrix->memory.bytes - bytes);
}

// If each element were read once.
static int64_t bytes_of(const blas_product *product)
{
    const int64_t m = product->m;
    const int64_t n = product->n;
    const int64_t elements = (m + n) * product->k + m * n * (product->beta == 0 ? 1 : 2);
    return product->count * elements * instep_dtype_size(product->type);
}

static instep_status call_vendor(instep_device *device, const blas_product *product)
{
    device_enter(device);
    return device_leave_with(device, vendors[device->info.backend].multiply(device, product));
}

instep_status blas_multiply(instep_device *device, const blas_product *product)
{
    const instep_backend id = device->info.backend;
    blas_product part = *product;
    part.count = id == INSTEP_BACKEND_CUDA && product->freedom != BLAS_FIXED ? product->count : 1;
    for (int done = 0; done < product->count; done += part.count) {
        TRY(device_count_launch(device));
        TRY(IN_SPAN(device, KERNEL_SPAN("gemm", bytes_of(&part)), call_vendor(device, &part)));
        move_to_next(&part.a, part.type);
        move_to_next(&part.b, part.type);
        move_to_next(&part.c, part.type);
    }
    return INSTEP_OK;
}

static instep_status to_matrix(const operand *checked, bool transposed, blas_matrix *matrix)
{
    if (checked->dims != 2) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "instep_gemm: `%s` is %s, which is not a matrix",
                    checked->name, operand_shape(checked).text);
    }
    if (checked->shape[0] > INT_MAX || checked->shape[1] > INT_MAX) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "instep_gemm: `%s` is %s; no side may exceed %d",
                    checked->name, operand_shape(checked).text, INT_MAX);
    }
    *matrix = (blas_matrix){checked->memory, (int)checked->shape[1], transposed, 0};
    return INSTEP_OK;
}

// Fills in all but alpha and beta.
static instep_status to_product(instep_transpose transpose, const operand *a, const operand *b,
                                const operand *c, blas_product *product)
{
    if ((unsigned)transpose > INSTEP_TRANSPOSE_BOTH) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "instep_gemm: %d is not an instep_transpose", transpose);
    }
    const bool flips_a = transpose & INSTEP_TRANSPOSE_A;
    const bool flips_b = transpose & INSTEP_TRANSPOSE_B;
    TRY(to_matrix(a, flips_a, &product->a));
    TRY(to_matrix(b, flips_b, &product->b));
    TRY(to_matrix(c, false, &product->c));
    product->m = (int)a->shape[flips_a];
    product->k = (int)a->shape[!flips_a];
    product->n = (int)b->shape[!flips_b];
    if (b->shape[flips_b] != product->k || c->shape[0] != product->m || c->shape[1] != product->n) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "instep_gemm: `a` %s%s times `b` %s%s is not `c` %s",
                    operand_shape(a).text, flips_a ? " transposed" : "", operand_shape(b).text,
                    flips_b ? " transposed" : "", operand_shape(c).text);
    }
    TRY(require_apart(c, a));
    return require_apart(c, b);
}

instep_status instep_gemm(instep_device *device, instep_transpose transpose, double alpha,
                          const instep_tensor *a, const instep_tensor *b, double beta,
                          const instep_tensor *c)
{
    operand left;
    operand right;
    operand result;
    TRY(READ_OPERAND(device, a, TAKES_FP32, &left));
    TRY(READ_OPERAND(device, b, TAKES_FP32, &right));
    TRY(READ_OPERAND(device, c, TAKES_FP32, &result));
    blas_product product = {
        .type = INSTEP_FP32, .count = 1, .alpha = (float)alpha, .beta = (float)beta};
    TRY(to_product(transpose, &left, &right, &result, &product));

    // Where there is nothing to multiply the libraries differ: CLBlast refuses an empty side.
    if (result.count == 0 || product.k == 0 || product.alpha == 0) {
        return product.beta == 0 ? device_fill(device, 0, result.memory)
                                 : elementwise_scale(device, product.beta, &result, &result);
    }
    TRY(graph_check_sees(device, __func__));
    TRY(blas_load(device, __func__));
    return device->info.backend == INSTEP_BACKEND_CUDA ? blas_multiply_aligned(device, &product)
                                                       : blas_multiply(device, &product);
}

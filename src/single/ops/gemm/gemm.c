#include "single/ops/gemm/gemm.h"

#include "base/arithmetic.h"
#include "single/ops/gemm/blas.h"
#include "single/ops/webgpu.h"
#include "single/runtime/profiler/spans.h"

#include <limits.h>

// ---- The vendors

static const blas_vendor vendors[] = {
    [INSTEP_BACKEND_CUDA] =
        {
            .name = "cuBLAS",
            .types = TAKES_FLOATS,
            .alignment = BLAS_LEAST_ALIGNMENT,
            .most_matrices = 65520, // A grid is no deeper, and the next part stays aligned.
#if INSTEP_HAS_CUBLAS
            .library = &cublas_library,
            .multiply = cublas_multiply,
#endif
        },
    [INSTEP_BACKEND_OPENCL] =
        {
            .name = "CLBlast",
            .types = TAKES_FP64 | TAKES_FP32,
            .alignment = 1,
            .most_matrices = 1,
#if INSTEP_HAS_CLBLAST
            .library = &clblast_library,
            .multiply = clblast_multiply,
#endif
        },
    [INSTEP_BACKEND_CPU] =
        {
            .name = "OpenBLAS",
            .types = TAKES_FP64 | TAKES_FP32,
            .alignment = 1,
            .most_matrices = INT_MAX,
#if INSTEP_HAS_OPENBLAS
            .library = &openblas_library,
            .multiply = openblas_multiply,
#endif
        },
};

const blas_vendor *blas_vendor_of(const instep_device *device)
{
    static const blas_vendor wgsl = {
        .types = TAKES_FLOATS & WGSL_TYPES, .alignment = 1, .multiply = wgsl_multiply};
    return is_webgpu(device) ? &wgsl : &vendors[device->info.backend];
}

instep_status blas_load(const instep_device *device, const char *user)
{
    const char *backend = instep_backend_name(device->info.backend);
    if (device->backend->only_counts || is_webgpu(device)) {
        return INSTEP_OK;
    }
    const blas_vendor *vendor = blas_vendor_of(device);
    if (!vendor->library) {
        return library_left_out(user, backend, vendor->name);
    }
    return library_load(vendor->library);
}

static blas_matrix after(int64_t skipped, blas_matrix matrix, instep_dtype type)
{
    const int64_t bytes = skipped * matrix.spacing * instep_dtype_size(type);
    matrix.memory = memory_part(matrix.memory, bytes, matrix.memory.bytes - bytes);
    return matrix;
}

blas_product blas_part(const blas_product *product, int64_t first, int64_t count)
{
    blas_product part = *product;
    part.count = count;
    part.a = after(first, product->a, product->type);
    part.b = after(first, product->b, product->type);
    part.c = after(first, product->c, blas_result_type(product));
    return part;
}

// If each element were read once.
static int64_t bytes_of(const blas_product *product)
{
    const int64_t m = product->m;
    const int64_t n = product->n;
    const int64_t factors = (m + n) * product->k * instep_dtype_size(product->type);
    const int64_t result = m * n * instep_dtype_size(blas_result_type(product));
    return product->count * (factors + result * (product->beta == 0 ? 1 : 2));
}

static instep_status call_vendor(instep_device *device, const blas_product *product)
{
    device_enter(device);
    return device_leave_with(device, blas_vendor_of(device)->multiply(device, product));
}

instep_status blas_multiply(instep_device *device, const blas_product *product)
{
    if (is_webgpu(device)) {
        return wgsl_multiply(device, product);
    }
    const int most = product->freedom == BLAS_FIXED ? 1 : blas_vendor_of(device)->most_matrices;
    for (int64_t done = 0; done < product->count; done += most) {
        const blas_product part = blas_part(product, done, smaller(most, product->count - done));
        TRY(device_count_launch(device));
        TRY(IN_SPAN(device, KERNEL_SPAN("gemm", bytes_of(&part)), call_vendor(device, &part)));
    }
    return INSTEP_OK;
}

// ---- The public call

static instep_status require_matrices(const operand *checked)
{
    if (checked->dims < 2) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "instep_gemm: `%s` is %s, which is not a matrix",
                    checked->name, operand_shape(checked).text);
    }
    if (checked->shape[checked->dims - 2] > INT_MAX || operand_columns(checked) > INT_MAX) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "instep_gemm: `%s` is %s; no side may exceed %d",
                    checked->name, operand_shape(checked).text, INT_MAX);
    }
    return INSTEP_OK;
}

// The last dimension is 1 from the end. Those that it lacks are 1 long, as in broadcasting.
static int64_t side(const operand *matrices, int from_end)
{
    return from_end <= matrices->dims ? matrices->shape[matrices->dims - from_end] : 1;
}

static instep_status require_shapes(uint32_t flags, const operand *a, const operand *b,
                                    const operand *c)
{
    TRY(require_matrices(a));
    TRY(require_matrices(b));
    TRY(require_matrices(c));
    const bool flips_a = flags & INSTEP_TRANSPOSE_A;
    const bool flips_b = flags & INSTEP_TRANSPOSE_B;
    bool fit = c->dims == larger(a->dims, b->dims) && side(c, 2) == side(a, 2 - flips_a) &&
               side(c, 1) == side(b, 1 + flips_b) && side(a, 1 + flips_a) == side(b, 2 - flips_b);
    for (int i = 3; fit && i <= c->dims; i++) {
        const int64_t length = side(a, i) == 1 ? side(b, i) : side(a, i);
        fit = side(c, i) == length && (side(b, i) == length || side(b, i) == 1);
    }
    if (!fit) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "instep_gemm: `a` %s%s times `b` %s%s is not `c` %s",
                    operand_shape(a).text, flips_a ? " transposed" : "", operand_shape(b).text,
                    flips_b ? " transposed" : "", operand_shape(c).text);
    }
    return INSTEP_OK;
}

static instep_status require_types(const operand *a, const operand *b, const operand *c)
{
    TRY(is_webgpu(a->device) ? require_type(a, TAKES_FLOATS & WGSL_TYPES) : INSTEP_OK);
    TRY(require_same_type(b, a));
    const bool widens = instep_dtype_size(a->dtype) == 2 && c->dtype == INSTEP_FP32;
    return widens ? INSTEP_OK : require_same_type(c, a);
}

instep_status instep_gemm(instep_stream *stream, uint32_t flags, double alpha,
                          const instep_tensor *a, const instep_tensor *b, double beta,
                          const instep_tensor *c)
{
    operand left;
    operand right;
    operand result;
    TRY(READ_OPERAND(stream, a, TAKES_FLOATS, &left));
    TRY(READ_OPERAND(stream, b, TAKES_FLOATS, &right));
    TRY(READ_OUTPUT(stream, c, TAKES_FLOATS, &result));
    if (flags & ~(uint32_t)(INSTEP_TRANSPOSE_BOTH | INSTEP_ALLOW_TF32)) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "instep_gemm: %u is not a sum of instep_gemm_flag",
                    flags);
    }
    TRY(require_types(&left, &right, &result));
    TRY(require_shapes(flags, &left, &right, &result));
    TRY(require_apart(&result, &left));
    TRY(require_apart(&result, &right));
    return gemm_multiply(stream, flags, alpha, &left, &right, beta, &result);
}

// Makes one batch for a BLAS library out of strided operands, with copies of those it cannot take.
#include "base/arithmetic.h"
#include "single/ops/elementwise/elementwise.h"
#include "single/ops/gemm/blas.h"
#include "single/ops/gemm/gemm.h"
#include "single/ops/webgpu.h"
#include "single/runtime/graph/graph.h"

#include <limits.h>

static int64_t rows_of(const operand *matrices)
{
    return matrices->shape[matrices->dims - 2];
}

// From one row to the next; or 0, unless each row is contiguous and ends before the next starts.
static int row_stride(const operand *matrices)
{
    const int64_t *strides = matrices->strides + matrices->dims - 2;
    const int64_t columns = operand_columns(matrices);
    const int64_t stride = rows_of(matrices) == 1 ? columns : strides[0];
    const bool fits = (columns == 1 || strides[1] == 1) && stride >= columns && stride <= INT_MAX;
    return fits ? (int)stride : 0;
}

// From one matrix of the batch to the next; or -1, unless that is the same throughout.
static int64_t spacing_of(const operand *matrices)
{
    int64_t spacing = 0;
    int64_t count = 1;
    for (int i = matrices->dims - 3; i >= 0; i--) {
        if (count == 1 && matrices->shape[i] > 1) {
            spacing = matrices->strides[i];
        } else if (matrices->shape[i] > 1 && matrices->strides[i] != count * spacing) {
            return -1;
        }
        count *= matrices->shape[i];
    }
    return spacing;
}

// Its stride is 0 if BLAS has no words for how the rows lie.
static blas_matrix for_blas(const operand *matrices, bool flips)
{
    const operand turned = operand_transposed(matrices);
    const bool is_turned = row_stride(matrices) == 0;
    return (blas_matrix){matrices->memory, row_stride(is_turned ? &turned : matrices),
                         is_turned != flips, spacing_of(matrices)};
}

// Gives `matrices` the batch of `result`, and a type and a layout that the library takes. Only the
// last step looks at the address, and it keeps the strides, which the library chooses kernels by.
static instep_status arrange(workspace *room, operand_use use, const operand *result,
                             operand *matrices)
{
    const blas_vendor *vendor = blas_vendor_of(room->stream);
    const instep_dtype dtype = vendor->types >> matrices->dtype & 1 ? matrices->dtype : INSTEP_FP32;
    if (dtype != matrices->dtype || for_blas(matrices, false).stride == 0) {
        TRY(workspace_stand_in(room, use, dtype, matrices));
    }
    operand batch = *result;
    batch.shape[batch.dims - 2] = rows_of(matrices);
    batch.shape[batch.dims - 1] = operand_columns(matrices);
    TRY(operand_broadcast(matrices, batch.dims, batch.shape));
    if (spacing_of(matrices) < 0) {
        TRY(workspace_stand_in(room, use, dtype, matrices));
    }
    return workspace_align(room, use, vendor->alignment, matrices);
}

static bool rows_run_on(blas_matrix matrix, int64_t rows)
{
    return !matrix.transposed && matrix.spacing == rows * matrix.stride;
}

// A linear layer's batch is one tall matrix, which fills the library's tiles better.
static void stack_rows(blas_product *product)
{
    if (product->b.spacing == 0 && rows_run_on(product->a, product->m) &&
        rows_run_on(product->c, product->m) && product->count * product->m <= INT_MAX) {
        product->m *= (int)product->count;
        product->count = 1;
        product->a.spacing = product->c.spacing = 0;
    }
}

// No library writes a transposed result, but c' = b' a'.
static void turn_over(blas_product *product)
{
    const blas_product given = *product;
    product->m = given.n;
    product->n = given.m;
    product->a = given.b;
    product->b = given.a;
    product->a.transposed = !given.b.transposed;
    product->b.transposed = !given.a.transposed;
    product->c.transposed = false;
}

static instep_status multiply_in(workspace *room, uint32_t flags, operand a, operand b, operand c,
                                 blas_product *product)
{
    TRY(arrange(room, READ, &c, &a));
    TRY(arrange(room, READ, &c, &b));
    TRY(arrange(room, product->beta == 0 ? WRITTEN : UPDATED, &c, &c));
    product->type = a.dtype;
    product->result_type = c.dtype;
    product->m = (int)rows_of(&c);
    product->n = (int)operand_columns(&c);
    product->count = c.count / product->m / product->n;
    product->a = for_blas(&a, flags & INSTEP_TRANSPOSE_A);
    product->b = for_blas(&b, flags & INSTEP_TRANSPOSE_B);
    product->c = for_blas(&c, false);
    if (product->c.transposed) {
        turn_over(product);
    }
    stack_rows(product);
    return blas_multiply(room->stream, product);
}

instep_status gemm_multiply(instep_stream *stream, uint32_t flags, double alpha, const operand *a,
                            const operand *b, double beta, const operand *c)
{
    const bool is_fp64 = c->dtype == INSTEP_FP64;
    blas_product product = {
        .k = (int)(flags & INSTEP_TRANSPOSE_A ? rows_of(a) : operand_columns(a)),
        .alpha = is_fp64 ? alpha : (float)alpha,
        .beta = is_fp64 ? beta : (float)beta,
        .freedom = BLAS_ANYWHERE,
        .allows_tf32 = flags & INSTEP_ALLOW_TF32,
    };
    // Where there is nothing to multiply the libraries differ: CLBlast refuses an empty side.
    if (c->count == 0 || product.k == 0 || product.alpha == 0) {
        return product.beta == 0 ? elementwise_fill(stream, 0, c)
                                 : elementwise_scale(stream, product.beta, c, c);
    }
    TRY(is_webgpu(stream) ? INSTEP_OK : graph_check_sees(stream, c->operation));
    TRY(blas_load(stream, c->operation));
    workspace room = {.stream = stream};
    return workspace_finish(&room, multiply_in(&room, flags, *a, *b, *c, &product));
}

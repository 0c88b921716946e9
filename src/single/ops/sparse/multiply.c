// A sparse matrix times a dense one.
#include "base/arithmetic.h"
#include "single/ops/elementwise/elementwise.h"
#include "single/ops/sparse/vendors.h"
#include "single/runtime/host_kernel.h"
#include "single/runtime/profiler/spans.h"

#include <inttypes.h>

// ---- On the CPU, where a group takes a row

typedef struct row_product {
    int64_t width;
    double alpha;
    double beta;
} row_product;

enum { STRIP = 256 };

// NOLINTBEGIN(bugprone-macro-parentheses): it is a type.
#define MULTIPLY_ROWS(real)                                                                        \
    FUNCTION void rows_of_##real(const host_launch *launch, int64_t first, int64_t end)            \
    {                                                                                              \
        const row_product *given = launch->parameters;                                             \
        const i32 *offsets = launch->memory[ROWS];                                                 \
        const i32 *columns = launch->memory[COLUMNS];                                              \
        const real *values = launch->memory[VALUES];                                               \
        const real alpha = (real)given->alpha;                                                     \
        const real beta = (real)given->beta;                                                       \
        for (i64 row = first; row < end; row++) {                                                  \
            for (i64 done = 0; done < given->width; done += STRIP) {                               \
                const i64 count = smaller(given->width - done, STRIP);                             \
                const real *b = (const real *)launch->memory[MATRIX_ARRAYS] + done;                \
                real *c = (real *)launch->memory[MATRIX_ARRAYS + 1] + row * given->width + done;   \
                real sums[STRIP];                                                                  \
                memset(sums, 0, (size_t)count * sizeof(real));                                     \
                for (i32 entry = offsets[row]; entry < offsets[row + 1]; entry++) {                \
                    for (i64 i = 0; i < count; i++) {                                              \
                        sums[i] += values[entry] * b[columns[entry] * given->width + i];           \
                    }                                                                              \
                }                                                                                  \
                for (i64 i = 0; i < count; i++) {                                                  \
                    c[i] = beta == 0 ? alpha * sums[i] : alpha * sums[i] + beta * c[i];            \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    HOST_KERNEL(multiply_##real##s, rows_of_##real)
// NOLINTEND(bugprone-macro-parentheses)

MULTIPLY_ROWS(float);
MULTIPLY_ROWS(double);

static instep_status multiply_on_host(instep_stream *stream, const sparse_matrix *a,
                                      const sparse_product *product)
{
    const operand *c = &product->c;
    const row_product given = {c->shape[COLUMNS], product->alpha, product->beta};
    const instep_memory memories[] = {a->arrays[ROWS].memory, a->arrays[COLUMNS].memory,
                                      a->arrays[VALUES].memory, product->b.memory, c->memory};
    const kernel_request request = {
        .file = "",
        .entry = "sparse_multiply",
        .host = c->dtype == INSTEP_FP64 ? multiply_doubles : multiply_floats,
    };
    return launch_request(stream, &request, c->shape[ROWS], KERNEL_ARGUMENTS(memories, given));
}

// ---- On CUDA

// cuSPARSE refuses a matrix with more entries than places, as repeats can give it. So `b` gets
// more rows, which no entry names.
static instep_status lengthen(workspace *room, int64_t rows, operand *b)
{
    const instep_memory given = b->memory;
    TRY(workspace_operand(room, b, b->dtype, 2, (int64_t[]){rows, b->shape[COLUMNS]}, b));
    return device_copy(room->stream, given, memory_part(b->memory, 0, given.bytes));
}

static instep_status multiply_on_cuda(workspace *room, const sparse_matrix *a,
                                      sparse_product *product)
{
    instep_stream *stream = room->stream;
    const int64_t least_rows = divide_up(sparse_entries(a), a->whole.shape[ROWS]);
    TRY(product->b.shape[ROWS] < least_rows ? lengthen(room, least_rows, &product->b) : INSTEP_OK);
    TRY(device_count_launch(stream));
#if INSTEP_HAS_CUSPARSE
    TRY(library_load(&cusparse_library));
    return VENDOR_LAUNCH(stream, "sparse_multiply", cusparse_multiply(stream, a, product));
#else
    return library_left_out(product->c.operation, "cuda", "cuSPARSE");
#endif
}

// ---- The call

static instep_status multiply(workspace *room, sparse_matrix *a, sparse_product *product)
{
    instep_stream *stream = room->stream;
    operand *c = &product->c;
    sparse_matrix sound;
    TRY(sparse_make_dense(room, READ, a));
    TRY(sparse_sound_csr(room, a, &sound));
    if (product->alpha == 0 || sparse_entries(a) == 0 || c->count == 0) {
        return product->beta == 0 ? elementwise_fill(stream, 0, c)
                                  : elementwise_scale(stream, product->beta, c, c);
    }
    const bool is_cuda = stream->info.backend == INSTEP_BACKEND_CUDA;
    const int64_t alignment = is_cuda ? VENDOR_ALIGNMENT : 1;
    TRY(workspace_make_dense(room, READ, alignment, &sound.arrays[VALUES]));
    TRY(workspace_make_dense(room, READ, alignment, &product->b));
    TRY(workspace_make_dense(room, product->beta == 0 ? WRITTEN : UPDATED, alignment, c));
    return is_cuda ? multiply_on_cuda(room, &sound, product)
                   : multiply_on_host(stream, &sound, product);
}

static instep_status arrange(uint32_t flags, sparse_matrix *a, operand *b, const operand *c)
{
    if (flags & ~(uint32_t)(INSTEP_TRANSPOSE_BOTH | INSTEP_ALLOW_TF32)) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: %" PRIu32 " is not a sum of instep_gemm_flag",
                    c->operation, flags);
    }
    TRY(require_dims(b, 2, "a matrix"));
    if (flags & INSTEP_TRANSPOSE_A) {
        sparse_transpose(a);
    }
    if (flags & INSTEP_TRANSPOSE_B) {
        *b = operand_transposed(b);
    }
    const int64_t *shape = a->whole.shape;
    if (shape[COLUMNS] != b->shape[ROWS] || c->dims != 2 || c->shape[ROWS] != shape[ROWS] ||
        c->shape[COLUMNS] != b->shape[COLUMNS]) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s: %s`a` is %s, `b` is %s and `c` is %s, which do not "
                    "fit [m, k], [k, n] and [m, n]",
                    c->operation, flags & INSTEP_TRANSPOSE_BOTH ? "once transposed, " : "",
                    operand_shape(&a->whole).text, operand_shape(b).text, operand_shape(c).text);
    }
    return INSTEP_OK;
}

instep_status instep_sparse_multiply(instep_stream *stream, uint32_t flags, double alpha,
                                     const instep_sparse_matrix *a, const instep_tensor *b,
                                     double beta, const instep_tensor *c)
{
    const unsigned types = TAKES_FP32 | TAKES_FP64;
    sparse_matrix sparse;
    sparse_product product = {.alpha = alpha, .beta = beta};
    TRY(READ_MATRIX(stream, a, READ, types, &sparse));
    TRY(READ_OPERAND(stream, b, types, &product.b));
    TRY(READ_OUTPUT(stream, c, types, &product.c));
    TRY(require_same_type(&product.b, &sparse.arrays[VALUES]));
    TRY(require_same_type(&product.c, &product.b));
    TRY(arrange(flags, &sparse, &product.b, &product.c));
    TRY(require_apart(&product.c, &product.b));
    TRY(require_apart_from_sparse(&product.c, &sparse));
    workspace room = {.stream = stream};
    return workspace_finish(&room, multiply(&room, &sparse, &product));
}

#include "single/ops/blas.h"

#include "base/arithmetic.h"
#include "base/environment.h"

#include <cblas.h>

// Where several BLAS are installed, cblas.h may be another's, which lacks these.
#ifndef OPENBLAS_THREAD
#define OPENBLAS_THREAD 1
char *openblas_get_config(void);
int openblas_get_parallel(void);
int openblas_get_num_threads(void);
void openblas_set_num_threads(int threads);
#endif

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(cblas_sgemm) X(openblas_get_config) X(openblas_get_parallel)                                 \
    X(openblas_get_num_threads) X(openblas_set_num_threads)
// clang-format on

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} openblas;

#define SYMBOL(name) LIBRARY_SYMBOL(openblas, name)
static const library_symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

enum {
    PART_SIDE = 16,      // Parts are cut on the edges of OpenBLAS's tiles.
    PART_WORK = 1 << 20, // With fewer multiplications, waking a thread takes longer than they do.
    MAX_PARTS = 64,      // OpenBLAS has buffers for only so many callers at once.
};

// The count that the user gave OpenBLAS, or 0.
static int user_threads;

static instep_status start(shared_library *library)
{
    if (environment_text("OPENBLAS_NUM_THREADS") || environment_text("GOTO_NUM_THREADS") ||
        environment_text("OMP_NUM_THREADS")) {
        user_threads = openblas.openblas_get_num_threads();
    }
    COPY_TEXT(library->version, openblas.openblas_get_config());
    return INSTEP_OK;
}

shared_library openblas_library = {
    .name = "OpenBLAS",
    .file = "libopenblas.so.0",
    .symbols = symbols,
    .start = start,
};

static enum CBLAS_TRANSPOSE operation_on(blas_matrix matrix)
{
    return matrix.transposed ? CblasTrans : CblasNoTrans;
}

static float *elements_in(blas_matrix matrix)
{
    return memory_pointer(matrix.memory);
}

// Computes `rows` by `columns` of c, from `row` and `column` on.
static void multiply_block(const blas_product *product, int64_t row, int64_t column, int64_t rows,
                           int64_t columns)
{
    const blas_matrix a = product->a;
    const blas_matrix b = product->b;
    const blas_matrix c = product->c;
    openblas.cblas_sgemm(CblasRowMajor, operation_on(a), operation_on(b), (int)rows, (int)columns,
                         product->k, product->alpha,
                         elements_in(a) + row * (a.transposed ? 1 : a.stride), a.stride,
                         elements_in(b) + column * (b.transposed ? b.stride : 1), b.stride,
                         product->beta, elements_in(c) + row * c.stride + column, c.stride);
}

// Cuts the longer side of c into a part for each thread.
static void multiply_in_parts(const blas_product *product, int threads)
{
    const int64_t m = product->m;
    const int64_t n = product->n;
    const int64_t side = larger(m, n);
    const int64_t worthwhile = larger(m * n / divide_up(PART_WORK, product->k), 1);
    const int64_t parts = smaller(smaller(threads, MAX_PARTS), worthwhile);
    const int64_t each = round_up(divide_up(side, parts), PART_SIDE);
#pragma omp parallel for num_threads(threads) schedule(static, 1) if (each < side)
    for (int64_t first = 0; first < side; first += each) {
        if (m > n) {
            multiply_block(product, first, 0, smaller(each, m - first), n);
        } else {
            multiply_block(product, 0, first, m, smaller(each, n - first));
        }
    }
}

instep_status openblas_multiply(instep_device *device, const blas_product *product)
{
    // The thread count belongs to the whole process, and so to the program if it uses OpenBLAS.
    if (openblas_library.was_in_process) {
        multiply_block(product, 0, 0, product->m, product->n);
        return INSTEP_OK;
    }
    // Left to itself, OpenBLAS would give every rank on a host all of its cores.
    const int threads = user_threads ? user_threads : device->info.compute_units;

    // Most builds have a pool of threads of their own. Idle threads spin, so that pool and
    // OpenMP's would take the cores from each other. The work goes to OpenMP's instead.
    if (openblas.openblas_get_parallel() == OPENBLAS_THREAD) {
        openblas.openblas_set_num_threads(1);
        multiply_in_parts(product, threads);
        openblas.openblas_set_num_threads(threads);
    } else {
        openblas.openblas_set_num_threads(threads);
        multiply_block(product, 0, 0, product->m, product->n);
    }
    return INSTEP_OK;
}

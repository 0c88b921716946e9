// OpenBLAS cuts a product by its number of threads, and the cuts change the last bits. So here the
// shape alone decides the tiles, and OpenBLAS multiplies each on one thread.
#include "single/ops/gemm/blas.h"

#include "base/arithmetic.h"
#include "base/environment.h"
#include "base/system.h"

#include <cblas.h>
#include <omp.h>
#include <pthread.h>

// Where several BLAS are installed, cblas.h may be another's, which lacks these.
#ifndef OPENBLAS_THREAD
#define OPENBLAS_SEQUENTIAL 0
#define OPENBLAS_THREAD 1
char *openblas_get_config(void);
int openblas_get_parallel(void);
int openblas_get_num_threads(void);
void openblas_set_num_threads(int threads);
#endif

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(cblas_sgemm) X(cblas_dgemm) X(openblas_get_config) X(openblas_get_parallel)                  \
    X(openblas_get_num_threads) X(openblas_set_num_threads)
// clang-format on

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} openblas;

#define SYMBOL(name) LIBRARY_SYMBOL(openblas, name)
static const library_symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

enum {
    TILE_EDGE = 16,      // Tiles are cut on the edges of OpenBLAS's own.
    TILE_WORK = 1 << 20, // With fewer multiplications, waking a thread takes longer than they do.
    MAX_TILES = 64,      // OpenBLAS has buffers for only so many callers at once.
    // Each tile packs its operands anew, so short sides are slow. They are allowed only to give a
    // few threads work.
    FEW_TILES = 4,
    SHORTEST_OF_FEW = 128,
    SHORTEST_OF_MANY = 192,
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
    .file = SHARED_LIBRARY("openblas", ".0"),
    .symbols = symbols,
    .start = start,
};

static enum CBLAS_TRANSPOSE operation_on(blas_matrix matrix)
{
    return matrix.transposed ? CblasTrans : CblasNoTrans;
}

// Computes `rows` by `columns` of c, from `row` and `column` on.
static void multiply_block(const blas_product *product, int64_t row, int64_t column, int64_t rows,
                           int64_t columns)
{
    const blas_matrix a = product->a;
    const blas_matrix b = product->b;
    const blas_matrix c = product->c;
    const int64_t in_a = row * (a.transposed ? 1 : a.stride);
    const int64_t in_b = column * (b.transposed ? b.stride : 1);
    const int64_t in_c = row * c.stride + column;
#define MATRIX(number, matrix, first)                                                              \
    (number *)memory_pointer((matrix).memory) + (first), (matrix).stride
#define GEMM(function, number)                                                                     \
    openblas.function(CblasRowMajor, operation_on(a), operation_on(b), (int)rows, (int)columns,    \
                      product->k, (number)product->alpha, MATRIX(number, a, in_a),                 \
                      MATRIX(number, b, in_b), (number)product->beta, MATRIX(number, c, in_c))
    if (product->type == INSTEP_FP64) {
        GEMM(cblas_dgemm, double);
    } else {
        GEMM(cblas_sgemm, float);
    }
}

typedef struct tile_shape {
    int64_t rows;
    int64_t columns;
} tile_shape;

// Halves the longer side for as long as that is worthwhile.
static tile_shape choose_tiles(const blas_product *product)
{
    tile_shape tile = {product->m, product->n};
    for (int tiles = 2; tiles <= MAX_TILES; tiles *= 2) {
        int64_t *side = tile.rows > tile.columns ? &tile.rows : &tile.columns;
        if (*side / 2 < (tiles <= FEW_TILES ? SHORTEST_OF_FEW : SHORTEST_OF_MANY) ||
            tile.rows * tile.columns / 2 < divide_up(TILE_WORK, product->k)) {
            break;
        }
        *side = round_up(divide_up(*side, 2), TILE_EDGE);
    }
    return tile;
}

static void multiply_in_tiles(const blas_product *product, int threads)
{
    const tile_shape tile = choose_tiles(product);
    const int64_t across = divide_up(product->n, tile.columns);
    const int64_t tiles = across * divide_up(product->m, tile.rows);
    const double work = (double)product->count * product->m * product->n * product->k;
    const bool shares = product->count * tiles > 1 && work >= 2 * TILE_WORK;
#pragma omp parallel for num_threads(smaller(threads, MAX_TILES)) schedule(static, 1) if (shares)
    for (int64_t i = 0; i < product->count * tiles; i++) {
        omp_set_num_threads(1); // Within this loop only. A build for OpenMP goes by it.
        const blas_product one = blas_part(product, i / tiles, 1);
        const int64_t row = i % tiles / across * tile.rows;
        const int64_t column = i % across * tile.columns;
        multiply_block(&one, row, column, smaller(tile.rows, product->m - row),
                       smaller(tile.columns, product->n - column));
    }
}

// Most builds have a pool of threads, whose size belongs to the whole process. It is 1 for as long
// as any device is multiplying.
static struct {
    pthread_mutex_t lock;
    int users;
    int threads; // To give it back.
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

// Left to itself, OpenBLAS would give every rank on a host all of its cores.
static int threads_for(const instep_device *device)
{
    if (openblas_library.was_in_process) {
        return pool.users > 0 ? pool.threads : openblas.openblas_get_num_threads();
    }
    return user_threads ? user_threads : device->info.compute_units;
}

int openblas_hold_threads(const instep_device *device)
{
    const int build = openblas.openblas_get_parallel();
    if (build != OPENBLAS_THREAD) {
        // A sequential build may have no locks.
        return build == OPENBLAS_SEQUENTIAL ? 1 : threads_for(device);
    }
    pthread_mutex_lock(&pool.lock);
    const int threads = threads_for(device);
    if (pool.users++ == 0) {
        pool.threads = threads;
        openblas.openblas_set_num_threads(1);
    }
    pthread_mutex_unlock(&pool.lock);
    return threads;
}

void openblas_release_threads(void)
{
    pthread_mutex_lock(&pool.lock);
    if (pool.users > 0 && --pool.users == 0) {
        openblas.openblas_set_num_threads(pool.threads);
    }
    pthread_mutex_unlock(&pool.lock);
}

instep_status openblas_multiply(instep_device *device, const blas_product *product)
{
    multiply_in_tiles(product, openblas_hold_threads(device));
    openblas_release_threads();
    return INSTEP_OK;
}

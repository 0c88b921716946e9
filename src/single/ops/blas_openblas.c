#include "single/ops/blas.h"

#include "base/environment.h"

#include <cblas.h>

// Where several BLAS are installed, cblas.h may be another's, which lacks these.
#ifndef OPENBLAS_VERSION
char *openblas_get_config(void);
int openblas_get_num_threads(void);
void openblas_set_num_threads(int threads);
#endif

#define FUNCTIONS(X)                                                                               \
    X(cblas_sgemm) X(openblas_get_config) X(openblas_get_num_threads) X(openblas_set_num_threads)

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} openblas;

#define SYMBOL(name) LIBRARY_SYMBOL(openblas, name)
static const library_symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

// Left to itself, OpenBLAS gives every rank on a host all of its cores. But the count belongs to
// the whole process, so a choice that the program or the user has made stays.
static bool chooses_threads;

static instep_status start(shared_library *library)
{
    chooses_threads = !library->was_in_process && !environment_text("OPENBLAS_NUM_THREADS") &&
                      !environment_text("GOTO_NUM_THREADS") && !environment_text("OMP_NUM_THREADS");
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

instep_status openblas_multiply(instep_device *device, const blas_product *product)
{
    if (chooses_threads && openblas.openblas_get_num_threads() != device->info.compute_units) {
        openblas.openblas_set_num_threads(device->info.compute_units);
    }
    const blas_matrix a = product->a;
    const blas_matrix b = product->b;
    const blas_matrix c = product->c;
    openblas.cblas_sgemm(CblasRowMajor, operation_on(a), operation_on(b), product->m, product->n,
                         product->k, product->alpha, blas_elements(a), a.stride, blas_elements(b),
                         b.stride, product->beta, blas_elements(c), c.stride);
    return INSTEP_OK;
}

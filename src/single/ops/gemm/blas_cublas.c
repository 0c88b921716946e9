#include "single/ops/gemm/blas.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/clock.h"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <math.h>
#include <stdlib.h>

// cuBLAS brings cuBLASLt with it.
// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(cublasGetProperty) X(cublasGetStatusString)                                                  \
    X(cublasCreate) X(cublasDestroy) X(cublasSetStream) X(cublasSetMathMode)                       \
    X(cublasGemmStridedBatchedEx) X(cublasLtMatmul) X(cublasLtMatmulAlgoGetHeuristic)              \
    X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescSetAttribute) X(cublasLtMatmulDescDestroy)     \
    X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutSetAttribute)                              \
    X(cublasLtMatrixLayoutDestroy) X(cublasLtMatmulPreferenceCreate)                               \
    X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulPreferenceDestroy)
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

// ---- What a device keeps

enum { OPERAND_A, OPERAND_B, OPERAND_C, OPERANDS };

// A product for which cuBLAS's kernels were timed.
typedef struct tuned_product {
    blas_product like;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[OPERANDS];
    cublasLtMatmulAlgo_t kernel;
    bool has_kernel;
    struct tuned_product *next;
} tuned_product;

typedef struct cublas_state {
    cublasHandle_t handle; // cuBLASLt takes it too.
    tuned_product *tuned;
} cublas_state;

static void free_state(void *value)
{
    cublas_state *ended = value;
    while (ended->tuned) {
        tuned_product *first = ended->tuned;
        ended->tuned = first->next;
        cublas.cublasLtMatmulDescDestroy(first->operation);
        for (int i = 0; i < OPERANDS; i++) {
            cublas.cublasLtMatrixLayoutDestroy(first->layouts[i]);
        }
        free(first);
    }
    cublas.cublasDestroy(ended->handle);
    free(ended);
}

// A new handle uses neither TF32 nor atomics, and nobody else can change ours. It serves one
// stream at a time, which is what cuBLAS needs to give the same bits in every run.
static instep_status get_state(instep_device *device, cublas_state **found)
{
    *found = device_attached(device, &cublas_library);
    if (*found) {
        return INSTEP_OK;
    }
    TRY(NEW_ARRAY(*found, 1));
    const instep_status status = CUBLAS(cublasCreate, &(*found)->handle);
    if (status != INSTEP_OK) {
        free(*found);
        return status;
    }
    TRY(device_attach(device, &cublas_library, *found, free_state));
    return CUBLAS(cublasSetMathMode, (*found)->handle,
                  CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

// cuBLAS is column-major, so it sees every matrix transposed. It is always asked for c' = b' a'.

static cublasOperation_t operation_on(blas_matrix matrix)
{
    return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

static cudaDataType type_of(const blas_product *product)
{
    return product->type == INSTEP_FP16 ? CUDA_R_16F : CUDA_R_32F;
}

// ---- Tuning. cuBLAS's first choice can have tiles that fit the sides badly, and lose a tenth.

enum { CANDIDATES = 8, TIMINGS = 3, TUNED_ALIGNMENT = 128 };

static bool suits_tuning(const blas_product *product)
{
    const uintptr_t addresses = memory_address(product->a.memory) |
                                memory_address(product->b.memory) |
                                memory_address(product->c.memory);
    // Less work than this is over before the host's clock can tell kernels apart.
    const double work = (double)product->count * product->m * product->n * product->k;
    return work > 2e10 && product->beta == 0 && addresses % TUNED_ALIGNMENT == 0;
}

static bool lie_alike(blas_matrix a, blas_matrix b)
{
    return a.stride == b.stride && a.transposed == b.transposed && a.spacing == b.spacing;
}

static bool are_alike(const blas_product *x, const blas_product *y)
{
    return x->type == y->type && x->count == y->count && x->m == y->m && x->n == y->n &&
           x->k == y->k && lie_alike(x->a, y->a) && lie_alike(x->b, y->b) && lie_alike(x->c, y->c);
}

static instep_status describe_matrix(const blas_product *product, blas_matrix matrix, int rows,
                                     int columns, cublasLtMatrixLayout_t *layout)
{
    TRY(CUBLAS(cublasLtMatrixLayoutCreate, layout, type_of(product),
               matrix.transposed ? rows : columns, matrix.transposed ? columns : rows,
               matrix.stride));
    TRY(CUBLAS(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
               &product->count, sizeof product->count));
    return CUBLAS(cublasLtMatrixLayoutSetAttribute, *layout,
                  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &matrix.spacing,
                  sizeof matrix.spacing);
}

static instep_status describe(tuned_product *tuned)
{
    const blas_product *like = &tuned->like;
    const cublasOperation_t on_a = operation_on(like->a);
    const cublasOperation_t on_b = operation_on(like->b);
    TRY(CUBLAS(cublasLtMatmulDescCreate, &tuned->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    TRY(CUBLAS(cublasLtMatmulDescSetAttribute, tuned->operation, CUBLASLT_MATMUL_DESC_TRANSA, &on_b,
               sizeof on_b));
    TRY(CUBLAS(cublasLtMatmulDescSetAttribute, tuned->operation, CUBLASLT_MATMUL_DESC_TRANSB, &on_a,
               sizeof on_a));
    TRY(describe_matrix(like, like->a, like->m, like->k, &tuned->layouts[OPERAND_A]));
    TRY(describe_matrix(like, like->b, like->k, like->n, &tuned->layouts[OPERAND_B]));
    return describe_matrix(like, like->c, like->m, like->n, &tuned->layouts[OPERAND_C]);
}

// Only those that do not split a sum into parts, so that a timing does not decide the sums' order.
static instep_status list_kernels(const cublas_state *state, const tuned_product *tuned,
                                  cublasLtMatmulHeuristicResult_t kernels[CANDIDATES], int *count)
{
    static const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } wishes[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_NONE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, TUNED_ALIGNMENT},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, TUNED_ALIGNMENT},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, TUNED_ALIGNMENT},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, TUNED_ALIGNMENT},
    };
    cublasLtMatmulPreference_t preference = NULL;
    TRY(CUBLAS(cublasLtMatmulPreferenceCreate, &preference));
    for (int i = 0; i < COUNT_OF(wishes); i++) {
        cublas.cublasLtMatmulPreferenceSetAttribute(preference, wishes[i].name, &wishes[i].value,
                                                    sizeof wishes[i].value);
    }
    const cublasLtMatrixLayout_t *layouts = tuned->layouts;
    const cublasStatus_t result = cublas.cublasLtMatmulAlgoGetHeuristic(
        (cublasLtHandle_t)state->handle, tuned->operation, layouts[OPERAND_B], layouts[OPERAND_A],
        layouts[OPERAND_C], layouts[OPERAND_C], preference, CANDIDATES, kernels, count);
    cublas.cublasLtMatmulPreferenceDestroy(preference);
    *count = result == CUBLAS_STATUS_SUCCESS ? *count : 0;
    return INSTEP_OK;
}

static instep_status run_kernel(const instep_device *device, const cublas_state *state,
                                const tuned_product *tuned, const cublasLtMatmulAlgo_t *kernel,
                                const blas_product *product)
{
    const cublasLtMatrixLayout_t *layouts = tuned->layouts;
    void *c = memory_pointer(product->c.memory);
    return CUBLAS(cublasLtMatmul, (cublasLtHandle_t)state->handle, tuned->operation,
                  &product->alpha, memory_pointer(product->b.memory), layouts[OPERAND_B],
                  memory_pointer(product->a.memory), layouts[OPERAND_A], &product->beta, c,
                  layouts[OPERAND_C], c, layouts[OPERAND_C], kernel, NULL, 0, device->stream);
}

static instep_status tune(instep_device *device, cublas_state *state, const blas_product *product)
{
    tuned_product *tuned = NULL;
    TRY(NEW_ARRAY(tuned, 1));
    *tuned = (tuned_product){.like = *product, .next = state->tuned};
    state->tuned = tuned;
    TRY(describe(tuned));
    cublasLtMatmulHeuristicResult_t kernels[CANDIDATES];
    int count = 0;
    TRY(list_kernels(state, tuned, kernels, &count));
    TRY(device_synchronize(device));
    double shortest = INFINITY;
    for (int i = 0; i < TIMINGS * count; i++) {
        const double start = clock_seconds();
        TRY(run_kernel(device, state, tuned, &kernels[i % count].algo, product));
        TRY(device_synchronize(device));
        const double seconds = clock_seconds() - start;
        if (seconds < shortest) {
            shortest = seconds;
            tuned->kernel = kernels[i % count].algo;
            tuned->has_kernel = true;
        }
    }
    return INSTEP_OK;
}

// ---- Multiplying

static const tuned_product *find_tuned(const cublas_state *state, const blas_product *product)
{
    const tuned_product *tuned = state->tuned;
    while (tuned && !are_alike(&tuned->like, product)) {
        tuned = tuned->next;
    }
    return tuned;
}

instep_status cublas_multiply(instep_device *device, const blas_product *product)
{
    cublas_state *state = NULL;
    TRY(get_state(device, &state));
    if (product->freedom >= BLAS_TUNED && suits_tuning(product)) {
        if (product->freedom == BLAS_TUNING && !find_tuned(state, product)) {
            TRY(tune(device, state, product));
        }
        const tuned_product *tuned = find_tuned(state, product);
        if (tuned && tuned->has_kernel) {
            return run_kernel(device, state, tuned, &tuned->kernel, product);
        }
    }
    TRY(CUBLAS(cublasSetStream, state->handle, device->stream));
    const blas_matrix a = product->a;
    const blas_matrix b = product->b;
    const blas_matrix c = product->c;
    const cudaDataType type = type_of(product);
    return CUBLAS(cublasGemmStridedBatchedEx, state->handle, operation_on(b), operation_on(a),
                  product->n, product->m, product->k, &product->alpha, memory_pointer(b.memory),
                  type, b.stride, b.spacing, memory_pointer(a.memory), type, a.stride, a.spacing,
                  &product->beta, memory_pointer(c.memory), type, c.stride, c.spacing,
                  product->count, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

// The matrix product, against arithmetic in double.
#include "ops/blas_probe.h"
#include "ops/tensors.h"

#include <float.h>
#include <math.h>
#include <pthread.h>

typedef struct product {
    int64_t m, n, k;
    double alpha, beta;
} product;

static test_tensor random_matrix(int64_t rows, int64_t columns, bool transposed)
{
    return random_tensor(transposed ? SHAPE(columns, rows) : SHAPE(rows, columns), 1);
}

static double element(const test_tensor *matrix, bool transposed, int64_t row, int64_t column)
{
    const int64_t stride = matrix->tensor.shape[1];
    return matrix->fp32[transposed ? column * stride + row : row * stride + column];
}

static void check_product(product sizes, instep_transpose transpose, bool skewed)
{
    const bool flips_a = transpose == INSTEP_TRANSPOSE_A || transpose == INSTEP_TRANSPOSE_BOTH;
    const bool flips_b = transpose == INSTEP_TRANSPOSE_B || transpose == INSTEP_TRANSPOSE_BOTH;
    case_begin((sizes.m + sizes.n) * sizes.k + sizes.m * sizes.n, skewed);
    const test_tensor a = random_matrix(sizes.m, sizes.k, flips_a);
    const test_tensor b = random_matrix(sizes.k, sizes.n, flips_b);
    const test_tensor before = random_matrix(sizes.m, sizes.n, false);
    // With a beta of 0 it starts full of NaN.
    const test_tensor c =
        tensor_with(INSTEP_FP32, SHAPE(sizes.m, sizes.n), sizes.beta != 0 ? before.fp32 : NULL);
    assert_ok(instep_gemm(test_device, transpose, sizes.alpha, &a.tensor, &b.tensor, sizes.beta,
                          &c.tensor));
    pull(&c);

    // A large result is sampled, at a stride that meets every row and every column.
    for (int64_t i = 0; i<c.count; i += c.count> 100000 ? 97 : 1) {
        double expected = sizes.beta * before.fp32[i];
        double magnitude = fabs(expected);
        for (int64_t j = 0; j < sizes.k; j++) {
            const double term = sizes.alpha * element(&a, flips_a, i / sizes.n, j) *
                                element(&b, flips_b, j, i % sizes.n);
            expected += term;
            magnitude += fabs(term);
        }
        // TF32 would miss this by a factor of a hundred.
        assert_near(c.fp32[i], expected, 8 * FLT_EPSILON * magnitude);
    }
    case_end();
}

static void check_every_way(const product *products, int count)
{
    for (int i = 0; i < count; i++) {
        for (int way = INSTEP_TRANSPOSE_NONE; way <= INSTEP_TRANSPOSE_BOTH; way++) {
            check_product(products[i], (instep_transpose)way, false);
            check_product(products[i], (instep_transpose)way, true);
        }
    }
}

static void products_are_right(void **state)
{
    (void)state;
    const product products[] = {
        {1, 1, 1, 1, 0},       {1, 9, 5, -2, 0},    {9, 1, 5, 1, 1},      {7, 5, 1, 0.5, -3},
        {17, 31, 13, 0.25, 2}, {64, 128, 32, 1, 0}, {65, 33, 129, -1, 0}, {120, 10, 256, 1, 1},
    };
    check_every_way(products, COUNT_OF(products));
}

typedef struct job {
    instep_stream *stream;
    test_tensor a, b, c;
} job;

static void *multiply_on_stream(void *context)
{
    const job *given = context;
    for (int turn = 0; turn < 4; turn++) {
        assert_ok(instep_gemm(given->stream, INSTEP_TRANSPOSE_NONE, 1, &given->a.tensor,
                              &given->b.tensor, 0, &given->c.tensor));
    }
    assert_ok(instep_stream_destroy(given->stream));
    return NULL;
}

static void threads_multiply_on_their_own_streams(void **state)
{
    (void)state;
    enum { THREADS = 3, M = 17, N = 31, K = 13 };
    case_begin((int64_t)(THREADS + 1) * (M * K + K * N + M * N), true);
    job jobs[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        jobs[i] = (job){NULL, random_matrix(M, K, false), random_matrix(K, N, false),
                        random_matrix(M, N, false)};
        assert_ok(instep_stream_create(test_device, NULL, &jobs[i].stream));
    }
    const test_tensor alone = random_matrix(M, N, false);
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, multiply_on_stream, &jobs[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_ok(instep_gemm(test_device, INSTEP_TRANSPOSE_NONE, 1, &jobs[i].a.tensor,
                              &jobs[i].b.tensor, 0, &alone.tensor));
        pull(&alone);
        pull(&jobs[i].c);
        assert_memory_equal(jobs[i].c.fp32, alone.fp32, sizeof(float[M][N]));
    }
    case_end();
}

// Here the libraries turn to their tiled kernels and to several threads.
static void large_products_are_right(void **state)
{
    (void)state;
    check_product((product){1031, 1021, 1033, 1, 0}, INSTEP_TRANSPOSE_A, true);
    check_product((product){1024, 1024, 1024, -1, 0.5}, INSTEP_TRANSPOSE_B, false);

    // Tall and wide, since the CPU cuts the longer side into tiles.
    const product products[] = {{301, 97, 113, 2, -1}, {97, 301, 113, 1, 0}};
    check_every_way(products, COUNT_OF(products));
}

static void empty_products_only_scale(void **state)
{
    (void)state;
    const product products[] = {
        {0, 3, 4, 1, 0},  {3, 0, 4, 1, 2}, {3, 4, 0, 1, 0},
        {3, 4, 0, 1, -2}, {3, 4, 5, 0, 0}, {3, 4, 5, 0, 3},
    };
    check_every_way(products, COUNT_OF(products));
}

static test_tensor copy_of(const test_tensor *matrix)
{
    return tensor_with(INSTEP_FP32, SHAPE(matrix->tensor.shape[0], matrix->tensor.shape[1]),
                       matrix->fp32);
}

// The originals are skewed, and the copies move to allocations of their own.
static void check_wherever_it_lies(product sizes, instep_transpose transpose)
{
    case_begin(2 * ((sizes.m + sizes.n) * sizes.k + sizes.m * sizes.n), true);
    const test_tensor a = random_matrix(sizes.m, sizes.k, transpose & INSTEP_TRANSPOSE_A);
    const test_tensor b = random_matrix(sizes.k, sizes.n, transpose & INSTEP_TRANSPOSE_B);
    const test_tensor c = random_matrix(sizes.m, sizes.n, false);
    test_tensor copies[] = {copy_of(&a), copy_of(&b), copy_of(&c)};
    for (int i = 0; i < COUNT_OF(copies); i++) {
        assert_ok(instep_device_allocate(test_device, copies[i].tensor.memory.bytes,
                                         &copies[i].tensor.memory));
        push(&copies[i]);
    }
    assert_ok(instep_gemm(test_device, transpose, sizes.alpha, &a.tensor, &b.tensor, sizes.beta,
                          &c.tensor));
    assert_ok(instep_gemm(test_device, transpose, sizes.alpha, &copies[0].tensor, &copies[1].tensor,
                          sizes.beta, &copies[2].tensor));
    pull(&c);
    pull(&copies[2]);
    assert_memory_equal(c.fp32, copies[2].fp32, c.tensor.memory.bytes);
    for (int i = 0; i < COUNT_OF(copies); i++) {
        assert_ok(instep_device_free(test_device, copies[i].tensor.memory));
    }
    case_end();
}

static void alignment_changes_no_bit(void **state)
{
    (void)state;
    const product products[] = {{1, 256, 512, 1, 0}, {32, 16, 2048, 1, 1}, {128, 256, 192, 1, 0}};
    for (int i = 0; i < COUNT_OF(products); i++) {
        for (int way = INSTEP_TRANSPOSE_NONE; way <= INSTEP_TRANSPOSE_BOTH; way++) {
            check_wherever_it_lies(products[i], (instep_transpose)way);
        }
    }
}

enum { INPUT, WEIGHT, OUTPUT, OUTPUT_GRADIENT };

static double linear_layer(const test_tensor *tensors)
{
    assert_ok(instep_gemm(test_device, INSTEP_TRANSPOSE_B, 1, &tensors[INPUT].tensor,
                          &tensors[WEIGHT].tensor, 0, &tensors[OUTPUT].tensor));
    return weighted_sum(&tensors[OUTPUT], &tensors[OUTPUT_GRADIENT]);
}

static void a_linear_layer_matches_finite_differences(void **state)
{
    (void)state;
    case_begin(128, true);
    test_tensor tensors[4];
    tensors[INPUT] = random_tensor(SHAPE(2, 3), 1);
    tensors[WEIGHT] = random_tensor(SHAPE(4, 3), 1);
    tensors[OUTPUT] = tensor_with(INSTEP_FP32, SHAPE(2, 4), NULL);
    tensors[OUTPUT_GRADIENT] = random_tensor(SHAPE(2, 4), 1);
    const test_tensor dx = tensor_with(INSTEP_FP32, SHAPE(2, 3), NULL);
    const test_tensor dw = tensor_with(INSTEP_FP32, SHAPE(4, 3), NULL);
    const instep_tensor *dy = &tensors[OUTPUT_GRADIENT].tensor;
    assert_ok(instep_gemm(test_device, INSTEP_TRANSPOSE_NONE, 1, dy, &tensors[WEIGHT].tensor, 0,
                          &dx.tensor));
    assert_ok(
        instep_gemm(test_device, INSTEP_TRANSPOSE_A, 1, dy, &tensors[INPUT].tensor, 0, &dw.tensor));
    assert_finite_differences(linear_layer, tensors, &tensors[INPUT], &dx);
    assert_finite_differences(linear_layer, tensors, &tensors[WEIGHT], &dw);
    case_end();
}

static instep_status multiply(instep_transpose transpose, instep_tensor a, instep_tensor b,
                              instep_tensor c)
{
    return instep_gemm(test_device, transpose, 1, &a, &b, 0, &c);
}

static void wrong_matrices_are_refused(void **state)
{
    (void)state;
    case_begin(64, false);
    const instep_tensor wide = random_tensor(SHAPE(2, 3), 1).tensor;
    const instep_tensor square = random_tensor(SHAPE(2, 2), 1).tensor;
    const instep_tensor vector = random_tensor(SHAPE(2), 1).tensor;
    const instep_tensor narrow = tensor_with(INSTEP_BF16, SHAPE(2, 3), NULL).tensor;
    const instep_tensor endless = random_tensor(SHAPE(0, INT64_C(1) << 31), 1).tensor;

    assert_fails(multiply(INSTEP_TRANSPOSE_NONE, wide, wide, square), INSTEP_ERROR_ARGUMENT,
                 "`a` [2, 3] times `b` [2, 3] is not `c` [2, 2]");
    assert_fails(multiply(INSTEP_TRANSPOSE_A, wide, wide, square), INSTEP_ERROR_ARGUMENT,
                 "`a` [2, 3] transposed times");
    assert_fails(multiply(INSTEP_TRANSPOSE_NONE, square, vector, wide), INSTEP_ERROR_ARGUMENT,
                 "`b` is [2], which is not a matrix");
    assert_fails(multiply(INSTEP_TRANSPOSE_NONE, square, wide, wide), INSTEP_ERROR_ARGUMENT,
                 "`c` overlaps `b`");
    assert_fails(multiply((instep_transpose)4, wide, wide, square), INSTEP_ERROR_ARGUMENT,
                 "4 is not an instep_transpose");
    assert_fails(multiply(INSTEP_TRANSPOSE_B, narrow, wide, square), INSTEP_ERROR_UNSUPPORTED,
                 "instep_gemm", "bf16", instep_backend_name(test_device_info().backend));
    assert_fails(multiply(INSTEP_TRANSPOSE_B, endless, endless, square), INSTEP_ERROR_UNSUPPORTED,
                 "2147483648");
    assert_ok(multiply(INSTEP_TRANSPOSE_B, wide, wide, square));
    case_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_right),
        cmocka_unit_test(threads_multiply_on_their_own_streams),
        cmocka_unit_test(large_products_are_right),
        cmocka_unit_test(alignment_changes_no_bit),
        cmocka_unit_test(empty_products_only_scale),
        cmocka_unit_test(a_linear_layer_matches_finite_differences),
        cmocka_unit_test(wrong_matrices_are_refused),
    };
    harness_start();
    skip_without_blas();
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

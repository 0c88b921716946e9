// What of the matrix product needs threads or the sanitizers. test_gemm.py has the rest.
#include "ops/blas_probe.h"
#include "ops/tensors.h"

#include <float.h>
#include <pthread.h>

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
        jobs[i] = (job){NULL, random_tensor(SHAPE(M, K), 1), random_tensor(SHAPE(K, N), 1),
                        random_tensor(SHAPE(M, N), 1)};
        assert_ok(instep_stream_create(test_device, NULL, &jobs[i].stream));
    }
    const test_tensor alone = random_tensor(SHAPE(M, N), 1);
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

// The CPU cuts each matrix into tiles, and deals those of the whole batch to its threads.
static void a_batch_in_tiles_is_right(void **state)
{
    (void)state;
    enum { COUNT = 2, M = 301, N = 97, K = 113 };
    case_begin((int64_t)COUNT * (M * K + K * N + M * N), true);
    const test_tensor a = random_tensor(SHAPE(COUNT, K, M), 1);
    const test_tensor b = random_tensor(SHAPE(COUNT, K, N), 1);
    const test_tensor c = tensor_with(INSTEP_FP32, SHAPE(COUNT, M, N), NULL);
    assert_ok(instep_gemm(test_device, INSTEP_TRANSPOSE_A, 1, &a.tensor, &b.tensor, 0, &c.tensor));
    pull(&c);
    // A sample, at a stride that meets every row and every column.
    for (int i = 0; i < c.count; i += N - 1) {
        double expected = 0;
        for (int j = i / N / M * K; j < (i / N / M + 1) * K; j++) {
            expected += (double)a.fp32[j * M + i / N % M] * b.fp32[j * N + i % N];
        }
        assert_near(c.fp32[i], expected, K * FLT_EPSILON);
    }
    case_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_multiply_on_their_own_streams),
        cmocka_unit_test(a_batch_in_tiles_is_right),
    };
    harness_start();
    skip_without_blas();
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

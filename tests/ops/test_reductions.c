// The bias's gradient and argmax, against arithmetic in double.
#include "ops/tensors.h"

#include <float.h>
#include <math.h>

// Rows and columns around a group's teams and lanes. The last three need several CPU threads.
static const int64_t shapes[][2] = {
    {0, 3},  {0, 0},    {1, 1},     {7, 31},    {8, 32},    {9, 33},
    {17, 2}, {240, 10}, {3, 50257}, {4001, 10}, {35, 1031},
};

static void on_every_shape(void (*check)(int64_t rows, int64_t columns))
{
    for (int i = 0; i < 2 * COUNT_OF(shapes); i++) {
        const int64_t rows = shapes[i / 2][0];
        const int64_t columns = shapes[i / 2][1];
        case_begin(2 * (rows + 1) * (columns + 2), i % 2);
        check(rows, columns);
        case_end();
    }
}

// ---- The bias's gradient

static void check_bias_backward(int64_t rows, int64_t columns)
{
    const test_tensor dy = random_tensor(SHAPE(rows, columns), 1);
    const test_tensor db = tensor_with(INSTEP_FP32, SHAPE(columns), NULL);
    const test_tensor again = tensor_with(INSTEP_FP32, SHAPE(columns), NULL);
    assert_ok(instep_bias_backward(test_device, &dy.tensor, &db.tensor));
    assert_ok(instep_bias_backward(test_device, &dy.tensor, &again.tensor));
    pull(&db);
    pull(&again);
    for (int64_t column = 0; column < columns; column++) {
        double sum = 0;
        for (int64_t row = 0; row < rows; row++) {
            sum += dy.fp32[row * columns + column];
        }
        assert_near(db.fp32[column], sum, 4 * FLT_EPSILON * (double)rows);
    }
    assert_memory_equal(db.fp32, again.fp32, columns * sizeof(float));
}

static void the_bias_gradient_sums_the_rows(void **state)
{
    (void)state;
    on_every_shape(check_bias_backward);
}

// ---- Argmax

static void check_argmax(int64_t rows, int64_t columns)
{
    // Few distinct values, so that there are ties; all negative, so that none ties with a zero.
    const test_tensor x = random_tensor(SHAPE(rows, columns), (float)columns / 8);
    for (int64_t i = 0; i < x.count; i++) {
        x.fp32[i] = roundf(x.fp32[i]) - (float)columns;
    }
    push(&x);
    const test_tensor indexes = tensor_with(INSTEP_INT64, SHAPE(rows), NULL);
    assert_ok(instep_argmax(test_device, &x.tensor, &indexes.tensor));
    pull(&indexes);
    for (int64_t row = 0; row < rows; row++) {
        const float *values = x.fp32 + row * columns;
        int64_t best = 0;
        for (int64_t column = 0; column < columns; column++) {
            best = values[column] > values[best] ? column : best;
        }
        assert_int_equal(indexes.int64[row], best);
    }
}

static void argmax_finds_the_first_largest(void **state)
{
    (void)state;
    on_every_shape(check_argmax);
}

static void argmax_puts_a_nan_first(void **state)
{
    (void)state;
    const float values[][3] = {{INFINITY, NAN, NAN}, {-INFINITY, -INFINITY, -INFINITY}};
    case_begin(16, false);
    const test_tensor x = tensor_with(INSTEP_FP32, SHAPE(2, 3), values);
    const test_tensor indexes = tensor_with(INSTEP_INT64, SHAPE(2), NULL);
    assert_ok(instep_argmax(test_device, &x.tensor, &indexes.tensor));
    pull(&indexes);
    assert_int_equal(indexes.int64[0], 1);
    assert_int_equal(indexes.int64[1], 0);
    case_end();
}

// ---- Refusals

static void wrong_tensors_are_refused(void **state)
{
    (void)state;
    case_begin(64, false);
    const instep_tensor x = random_tensor(SHAPE(2, 3), 1).tensor;
    const instep_tensor hollow = random_tensor(SHAPE(2, 0), 1).tensor;
    const instep_tensor pair = random_tensor(SHAPE(2), 1).tensor;
    const instep_tensor labels = tensor_with(INSTEP_INT64, SHAPE(2), NULL).tensor;
    const instep_tensor more_labels = tensor_with(INSTEP_INT64, SHAPE(3), NULL).tensor;

    assert_fails(instep_bias_backward(test_device, &x, &pair), INSTEP_ERROR_ARGUMENT,
                 "`bias_gradient` must be [3], not [2]");
    assert_fails(instep_argmax(test_device, &x, &more_labels), INSTEP_ERROR_ARGUMENT,
                 "`indexes` must be [2], not [3]");
    assert_fails(instep_argmax(test_device, &hollow, &labels), INSTEP_ERROR_ARGUMENT,
                 "rows are empty");
    case_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_bias_gradient_sums_the_rows),
        cmocka_unit_test(argmax_finds_the_first_largest),
        cmocka_unit_test(argmax_puts_a_nan_first),
        cmocka_unit_test(wrong_tensors_are_refused),
    };
    harness_start();
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

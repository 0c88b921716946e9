// The bias's gradient, cross-entropy and argmax, against arithmetic in double.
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

// ---- Cross-entropy

static test_tensor random_labels(int64_t rows, int64_t columns)
{
    uint64_t random_state = (uint64_t)rows;
    const test_tensor labels = tensor_with(INSTEP_INT64, SHAPE(rows), NULL);
    for (int64_t row = 0; row < rows; row++) {
        labels.int64[row] = (int64_t)(random_bits(&random_state) % columns);
    }
    push(&labels);
    return labels;
}

// By the definition, which cannot overflow in double for these logits.
static void check_row(const float *logits, int64_t columns, int64_t label, double scale, float loss,
                      const float *gradient)
{
    double sum = 0;
    for (int64_t column = 0; column < columns; column++) {
        sum += exp((double)logits[column]);
    }
    assert_near(loss, -log(exp((double)logits[label]) / sum), 1e-5);
    for (int64_t column = 0; column < columns; column++) {
        const double share = exp((double)logits[column]) / sum;
        const double tolerance = 1e-5 * share + (column == label ? FLT_EPSILON : 0);
        assert_near(gradient[column], scale * (share - (column == label)), tolerance);
    }
}

static void check_cross_entropy(int64_t rows, int64_t columns)
{
    const double scale = 0.3;
    const test_tensor x = random_tensor(SHAPE(rows, columns), 6);
    const test_tensor labels = random_labels(rows, columns);
    const test_tensor losses = tensor_with(INSTEP_FP32, SHAPE(rows), NULL);
    const test_tensor alone = tensor_with(INSTEP_FP32, SHAPE(rows), NULL);
    const test_tensor dx = tensor_with(INSTEP_FP32, SHAPE(rows, columns), NULL);
    assert_ok(instep_cross_entropy(test_device, &x.tensor, &labels.tensor, 1, &alone.tensor, NULL));
    assert_ok(instep_cross_entropy(test_device, &x.tensor, &labels.tensor, scale, &losses.tensor,
                                   &dx.tensor));
    assert_ok(instep_check_indexes(test_device));
    pull(&alone);
    pull(&losses);
    pull(&dx);
    for (int64_t row = 0; row < rows; row++) {
        check_row(x.fp32 + row * columns, columns, labels.int64[row], scale, losses.fp32[row],
                  dx.fp32 + row * columns);
    }
    assert_memory_equal(alone.fp32, losses.fp32, rows * sizeof(float));

    assert_ok(instep_cross_entropy(test_device, &x.tensor, &labels.tensor, scale, &losses.tensor,
                                   &x.tensor));
    pull(&losses);
    pull(&x);
    assert_memory_equal(alone.fp32, losses.fp32, rows * sizeof(float));
    assert_memory_equal(x.fp32, dx.fp32, x.count * sizeof(float));
}

static void cross_entropy_is_right_apart_and_in_place(void **state)
{
    (void)state;
    on_every_shape(check_cross_entropy);
}

static void cross_entropy_takes_extreme_logits(void **state)
{
    (void)state;
    const float logits[][2] = {{1e4F, -1e4F}, {-1e30F, -1e30F}, {-INFINITY, 3}, {NAN, 0}};
    case_begin(32, true);
    const test_tensor x = tensor_with(INSTEP_FP32, SHAPE(2, 2, 2), logits);
    const test_tensor labels = tensor_with(INSTEP_INT64, SHAPE(2, 2), (int64_t[]){1, 1, 1, 1});
    const test_tensor losses = random_tensor(SHAPE(2, 2), 1);
    assert_ok(
        instep_cross_entropy(test_device, &x.tensor, &labels.tensor, 1, &losses.tensor, &x.tensor));
    pull(&losses);
    pull(&x);
    const double expected_losses[] = {2e4, log(2), 0};
    const double expected_gradient[] = {1, -1, 0.5, -0.5, 0, 0};
    for (int i = 0; i < COUNT_OF(expected_gradient); i++) {
        assert_near(losses.fp32[i / 2], expected_losses[i / 2], 1e-6);
        assert_near(x.fp32[i], expected_gradient[i], 1e-6);
    }
    assert_true(isnan(losses.fp32[3]) && isnan(x.fp32[6]) && isnan(x.fp32[7]));
    case_end();
}

enum { LOGITS, LABELS, LOSSES, ROW_WEIGHTS };

static double mean_loss(const test_tensor *tensors)
{
    assert_ok(instep_cross_entropy(test_device, &tensors[LOGITS].tensor, &tensors[LABELS].tensor, 1,
                                   &tensors[LOSSES].tensor, NULL));
    return weighted_sum(&tensors[LOSSES], &tensors[ROW_WEIGHTS]);
}

static void cross_entropy_matches_finite_differences(void **state)
{
    (void)state;
    case_begin(64, true);
    test_tensor tensors[4];
    tensors[LOGITS] = random_tensor(SHAPE(2, 5), 2);
    tensors[LABELS] = random_labels(2, 5);
    tensors[LOSSES] = tensor_with(INSTEP_FP32, SHAPE(2), NULL);
    tensors[ROW_WEIGHTS] = tensor_with(INSTEP_FP32, SHAPE(2), (float[]){0.5F, 0.5F});
    const test_tensor dx = tensor_with(INSTEP_FP32, SHAPE(2, 5), NULL);
    assert_ok(instep_cross_entropy(test_device, &tensors[LOGITS].tensor, &tensors[LABELS].tensor,
                                   0.5, &tensors[LOSSES].tensor, &dx.tensor));
    assert_finite_differences(mean_loss, tensors, &tensors[LOGITS], &dx);
    case_end();
}

static void a_label_out_of_range_spoils_its_row_and_is_reported(void **state)
{
    (void)state;
    // The third would be in range if it were cut to 32 bits.
    const int64_t wrong[] = {4, -1, INT64_C(1) << 32, INT64_MIN};
    const char *const named[] = {"row 1 is 4,", "row 1 is -1,", "row 1 is 4294967296,",
                                 "row 1 is -9223372036854775808,"};
    for (int i = 0; i < COUNT_OF(wrong); i++) {
        case_begin(32, true);
        const test_tensor x = random_tensor(SHAPE(3, 4), 1);
        const test_tensor labels = tensor_with(INSTEP_INT64, SHAPE(3), (int64_t[]){0, wrong[i], 3});
        const test_tensor losses = random_tensor(SHAPE(3), 1);
        assert_ok(instep_cross_entropy(test_device, &x.tensor, &labels.tensor, 1, &losses.tensor,
                                       &x.tensor));
        pull(&losses);
        pull(&x);
        for (int64_t j = 0; j < x.count; j++) {
            assert_int_equal(isnan(x.fp32[j]) != 0, j / 4 == 1);
            assert_int_equal(isnan(losses.fp32[j / 4]) != 0, j / 4 == 1);
        }
        assert_fails(instep_check_indexes(test_device), INSTEP_ERROR_ARGUMENT,
                     "instep_cross_entropy", named[i], "0 to 3", "(1 out of range");
        assert_ok(instep_check_indexes(test_device));
        case_end();
    }
}

static void every_label_out_of_range_is_counted(void **state)
{
    (void)state;
    case_begin(60000, false);
    const instep_tensor x = random_tensor(SHAPE(5000, 10), 1).tensor;
    const instep_tensor minus_ones = tensor_with(INSTEP_INT64, SHAPE(5000), NULL).tensor;
    const instep_tensor losses = tensor_with(INSTEP_FP32, SHAPE(5000), NULL).tensor;
    assert_ok(instep_cross_entropy(test_device, &x, &minus_ones, 1, &losses, NULL));
    // Also those of a stream that is gone by now.
    instep_stream *stream = NULL;
    assert_ok(instep_stream_create(test_device, NULL, &stream));
    assert_ok(instep_stream_wait_stream(stream, test_device));
    assert_ok(instep_cross_entropy(stream, &x, &minus_ones, 1, &losses, NULL));
    assert_ok(instep_stream_destroy(stream));
    assert_fails(instep_check_indexes(test_device), INSTEP_ERROR_ARGUMENT, "(10000 out of range");
    case_end();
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
    const instep_tensor triple = random_tensor(SHAPE(3), 1).tensor;
    const instep_tensor labels = random_labels(2, 3).tensor;
    const instep_tensor more_labels = random_labels(3, 3).tensor;
    instep_tensor inside = pair;
    inside.memory = x.memory;

    assert_fails(instep_bias_backward(test_device, &x, &pair), INSTEP_ERROR_ARGUMENT,
                 "`bias_gradient` must be [3], not [2]");
    assert_fails(instep_cross_entropy(test_device, &x, &more_labels, 1, &pair, NULL),
                 INSTEP_ERROR_ARGUMENT, "`labels` must be [2], not [3]");
    assert_fails(instep_cross_entropy(test_device, &x, &labels, 1, &triple, NULL),
                 INSTEP_ERROR_ARGUMENT, "`losses` must be [2], not [3]");
    assert_fails(instep_cross_entropy(test_device, &x, &labels, 1, &pair, &triple),
                 INSTEP_ERROR_ARGUMENT, "`logits_gradient` must be [2, 3]");
    assert_fails(instep_cross_entropy(test_device, &x, &labels, 1, &inside, NULL),
                 INSTEP_ERROR_ARGUMENT, "`losses` overlaps `logits`");
    assert_fails(instep_cross_entropy(test_device, &hollow, &labels, 1, &pair, NULL),
                 INSTEP_ERROR_ARGUMENT, "rows are empty");
    assert_fails(instep_cross_entropy(test_device, &x, &pair, 1, &pair, NULL),
                 INSTEP_ERROR_UNSUPPORTED, "fp32 for `labels`", "it takes int64");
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
        cmocka_unit_test(cross_entropy_is_right_apart_and_in_place),
        cmocka_unit_test(cross_entropy_takes_extreme_logits),
        cmocka_unit_test(cross_entropy_matches_finite_differences),
        cmocka_unit_test(a_label_out_of_range_spoils_its_row_and_is_reported),
        cmocka_unit_test(every_label_out_of_range_is_counted),
        cmocka_unit_test(argmax_finds_the_first_largest),
        cmocka_unit_test(argmax_puts_a_nan_first),
        cmocka_unit_test(wrong_tensors_are_refused),
    };
    harness_start();
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

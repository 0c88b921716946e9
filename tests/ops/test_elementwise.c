// Scaling, ReLU and the bias, against arithmetic in double; and the checks that all operations
// make of their tensors.
#include "ops/tensors.h"

#include <float.h>
#include <math.h>

// Around a group of threads and a group of elements; the last needs several CPU threads.
static const int64_t counts[] = {0, 1, 7, 255, 256, 257, 1023, 1024, 1025, 70001};

static void on_every_count(void (*check)(int64_t count))
{
    for (int i = 0; i < 2 * COUNT_OF(counts); i++) {
        case_begin(4 * counts[i / 2], i % 2);
        check(counts[i / 2]);
        case_end();
    }
}

// ---- Scaling

static void check_scale(int64_t count)
{
    const test_tensor x = random_tensor(SHAPE(count), 1);
    const test_tensor factor = random_tensor(SCALAR, 1000);
    const test_tensor y = tensor_with(INSTEP_FP32, SHAPE(count), NULL);
    assert_ok(instep_scale(test_device, &x.tensor, &factor.tensor, &y.tensor));
    pull(&y);
    for (int64_t i = 0; i < count; i++) {
        assert_near(y.fp32[i], x.fp32[i] * factor.fp32[0], 0);
    }
    assert_ok(instep_scale(test_device, &x.tensor, &factor.tensor, &x.tensor));
    pull(&x);
    assert_memory_equal(x.fp32, y.fp32, count * sizeof(float));
}

static void scaling_is_right_apart_and_in_place(void **state)
{
    (void)state;
    on_every_count(check_scale);
}

// ---- ReLU

static void check_relu(int64_t count)
{
    const test_tensor x = random_tensor(SHAPE(count), 1);
    const test_tensor dy = random_tensor(SHAPE(count), 1);
    const test_tensor y = tensor_with(INSTEP_FP32, SHAPE(count), NULL);
    const test_tensor dx = tensor_with(INSTEP_FP32, SHAPE(count), NULL);
    assert_ok(instep_relu(test_device, &x.tensor, &y.tensor));
    assert_ok(instep_relu_backward(test_device, &y.tensor, &dy.tensor, &dx.tensor));
    pull(&y);
    pull(&dx);
    for (int64_t i = 0; i < count; i++) {
        assert_near(y.fp32[i], fmax(x.fp32[i], 0), 0);
        assert_near(dx.fp32[i], x.fp32[i] > 0 ? dy.fp32[i] : 0, 0);
    }

    assert_ok(instep_relu(test_device, &x.tensor, &x.tensor));
    assert_ok(instep_relu_backward(test_device, &x.tensor, &dy.tensor, &dy.tensor));
    pull(&x);
    pull(&dy);
    assert_memory_equal(x.fp32, y.fp32, count * sizeof(float));
    assert_memory_equal(dy.fp32, dx.fp32, count * sizeof(float));
}

static void relu_is_right_apart_and_in_place(void **state)
{
    (void)state;
    on_every_count(check_relu);
}

static void relu_keeps_a_nan(void **state)
{
    (void)state;
    case_begin(8, false);
    const test_tensor y = tensor_with(INSTEP_FP32, SCALAR, &(float){NAN});
    const test_tensor dy = tensor_with(INSTEP_FP32, SCALAR, &(float){NAN});
    assert_ok(instep_relu(test_device, &y.tensor, &y.tensor));
    assert_ok(instep_relu_backward(test_device, &y.tensor, &dy.tensor, &dy.tensor));
    pull(&y);
    pull(&dy);
    assert_true(isnan(y.fp32[0]) && isnan(dy.fp32[0]));
    case_end();
}

// ---- The bias

static void a_bias_is_added_to_every_row(void **state)
{
    (void)state;
    const extents shapes[] = {SHAPE(0, 5),    SHAPE(5, 0),    SHAPE(9),        SHAPE(1500, 1),
                              SHAPE(3, 5, 7), SHAPE(4, 1024), SHAPE(37, 1031), SHAPE(7001, 10)};
    for (int i = 0; i < 2 * COUNT_OF(shapes); i++) {
        const extents shape = shapes[i / 2];
        const int64_t columns = shape.sizes[shape.dims - 1];
        case_begin(150000, i % 2);
        const test_tensor x = random_tensor(shape, 1);
        const test_tensor bias = random_tensor(SHAPE(columns), 1);
        const test_tensor y = tensor_with(INSTEP_FP32, shape, NULL);
        assert_ok(instep_bias_add(test_device, &x.tensor, &bias.tensor, &y.tensor));
        pull(&y);
        for (int64_t start = 0; start < x.count; start += columns) {
            for (int64_t j = 0; j < columns; j++) {
                const double sum = (double)x.fp32[start + j] + bias.fp32[j];
                assert_near(y.fp32[start + j], sum, FLT_EPSILON);
            }
        }
        assert_ok(instep_bias_add(test_device, &x.tensor, &bias.tensor, &x.tensor));
        pull(&x);
        assert_memory_equal(x.fp32, y.fp32, x.count * sizeof(float));
        case_end();
    }
}

enum { INPUT, BIAS, OUTPUT, WEIGHTS };

static double biased_relu(const test_tensor *tensors)
{
    const instep_tensor *y = &tensors[OUTPUT].tensor;
    assert_ok(instep_bias_add(test_device, &tensors[INPUT].tensor, &tensors[BIAS].tensor, y));
    assert_ok(instep_relu(test_device, y, y));
    return weighted_sum(&tensors[OUTPUT], &tensors[WEIGHTS]);
}

static void backward_passes_match_finite_differences(void **state)
{
    (void)state;
    // No sum of the two is near the kink.
    const float input[] = {0.9F, -0.7F, 0.2F, -0.8F, 0.6F, 0.5F, 0.3F, 0.7F, -0.9F};
    const float bias[] = {0.1F, -0.2F, 0.3F};
    case_begin(64, true);
    test_tensor tensors[4];
    tensors[INPUT] = tensor_with(INSTEP_FP32, SHAPE(3, 3), input);
    tensors[BIAS] = tensor_with(INSTEP_FP32, SHAPE(3), bias);
    tensors[OUTPUT] = tensor_with(INSTEP_FP32, SHAPE(3, 3), NULL);
    tensors[WEIGHTS] = random_tensor(SHAPE(3, 3), 1);
    const test_tensor dx = tensor_with(INSTEP_FP32, SHAPE(3, 3), NULL);
    const test_tensor db = tensor_with(INSTEP_FP32, SHAPE(3), NULL);
    biased_relu(tensors);
    assert_ok(instep_relu_backward(test_device, &tensors[OUTPUT].tensor, &tensors[WEIGHTS].tensor,
                                   &dx.tensor));
    assert_ok(instep_bias_backward(test_device, &dx.tensor, &db.tensor));
    assert_finite_differences(biased_relu, tensors, &tensors[INPUT], &dx);
    assert_finite_differences(biased_relu, tensors, &tensors[BIAS], &db);
    case_end();
}

// ---- Refusals

static void wrong_shapes_and_types_are_refused(void **state)
{
    (void)state;
    case_begin(64, false);
    const instep_tensor x = random_tensor(SHAPE(2, 3), 1).tensor;
    const instep_tensor turned = random_tensor(SHAPE(3, 2), 1).tensor;
    const instep_tensor pair = random_tensor(SHAPE(2), 1).tensor;
    const instep_tensor scalar = random_tensor(SCALAR, 1).tensor;
    const instep_tensor narrow = tensor_with(INSTEP_BF16, SHAPE(2, 3), NULL).tensor;
    const instep_tensor integers = tensor_with(INSTEP_INT32, SHAPE(2, 3), NULL).tensor;
    const char *backend = instep_backend_name(test_device_info().backend);

    assert_fails(instep_relu(test_device, &x, &turned), INSTEP_ERROR_ARGUMENT, "instep_relu",
                 "`output` must be [2, 3], not [3, 2]");
    assert_fails(instep_relu_backward(test_device, &x, &turned, &x), INSTEP_ERROR_ARGUMENT,
                 "`output_gradient` must be [2, 3]");
    assert_fails(instep_cast(test_device, &turned, &narrow), INSTEP_ERROR_ARGUMENT, "[3, 2]");
    assert_fails(instep_bias_add(test_device, &x, &pair, &x), INSTEP_ERROR_ARGUMENT,
                 "`bias` must be [3], not [2]");
    assert_fails(instep_bias_add(test_device, &scalar, &pair, &scalar), INSTEP_ERROR_ARGUMENT,
                 "`input` is a scalar");
    assert_fails(instep_scale(test_device, &x, &pair, &x), INSTEP_ERROR_ARGUMENT,
                 "`factor` is [2], but must have one element");
    assert_fails(instep_relu(test_device, &narrow, &narrow), INSTEP_ERROR_UNSUPPORTED,
                 "instep_relu", "bf16", backend);
    assert_fails(instep_cast(test_device, &x, &integers), INSTEP_ERROR_UNSUPPORTED, "instep_cast",
                 "int32", backend, "it takes fp32, bf16, fp64, fp16");
    case_end();
}

static void wrong_memory_is_refused(void **state)
{
    (void)state;
    case_begin(64, false);
    const instep_tensor whole = random_tensor(SHAPE(8), 1).tensor;
    instep_tensor x = whole;
    x.shape[0] = 4;
    instep_tensor y = x;

    assert_fails(instep_relu(NULL, &x, &x), INSTEP_ERROR_ARGUMENT, "device is null");
    assert_fails(instep_relu(test_device, &x, NULL), INSTEP_ERROR_ARGUMENT, "`output` is null");
    y.memory = instep_memory_slice(whole.memory, 20, 12);
    assert_fails(instep_relu(test_device, &x, &y), INSTEP_ERROR_ARGUMENT, "`output` has 12 bytes");
    y.memory = instep_memory_slice(whole.memory, 2, 16);
    assert_fails(instep_relu(test_device, &y, &y), INSTEP_ERROR_ARGUMENT, "not aligned");
    y.memory = instep_memory_slice(whole.memory, 12, 16);
    assert_fails(instep_relu(test_device, &x, &y), INSTEP_ERROR_ARGUMENT,
                 "`output` overlaps `input`");

    // Only what the elements cover counts, not the rest of the range.
    y.memory = instep_memory_slice(whole.memory, 16, 16);
    assert_ok(instep_relu(test_device, &x, &y));

    const instep_tensor first = {.memory = whole.memory};
    assert_fails(instep_scale(test_device, &x, &first, &x), INSTEP_ERROR_ARGUMENT,
                 "`output` overlaps `factor`");

    y = x;
    y.dtype = INSTEP_BF16;
    assert_fails(instep_cast(test_device, &x, &y), INSTEP_ERROR_ARGUMENT, "overlaps");
    case_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scaling_is_right_apart_and_in_place),
        cmocka_unit_test(relu_is_right_apart_and_in_place),
        cmocka_unit_test(relu_keeps_a_nan),
        cmocka_unit_test(a_bias_is_added_to_every_row),
        cmocka_unit_test(backward_passes_match_finite_differences),
        cmocka_unit_test(wrong_shapes_and_types_are_refused),
        cmocka_unit_test(wrong_memory_is_refused),
    };
    harness_start();
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

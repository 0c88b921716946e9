// Every kernel reaches a row that starts beyond element 2^31. The matrix is zero but for that row.
#include "ops/tensors.h"

enum { COLUMNS = 1 << 12, ROWS = (1 << 19) + 1, MARKED = 77 };

static instep_tensor zeros(instep_dtype dtype, extents shape)
{
    instep_tensor tensor = {.dtype = dtype, .dims = shape.dims};
    int64_t bytes = instep_dtype_size(dtype);
    for (int i = 0; i < shape.dims; i++) {
        tensor.shape[i] = shape.sizes[i];
        bytes *= shape.sizes[i];
    }
    const instep_status status = instep_device_allocate(test_device, bytes, &tensor.memory);
    if (status == INSTEP_ERROR_MEMORY) {
        harness_skip(instep_error_message());
    }
    assert_ok(status);
    assert_ok(instep_device_fill(test_device, 0, tensor.memory));
    return tensor;
}

static instep_memory element(const instep_tensor *tensor, int64_t index)
{
    const int64_t size = instep_dtype_size(tensor->dtype);
    return instep_memory_slice(tensor->memory, index * size, size);
}

static float value_at(const instep_tensor *tensor, int64_t index)
{
    float value = 0;
    assert_ok(instep_device_read(test_device, element(tensor, index), &value));
    return value;
}

static void the_last_row_is_reached(void **state)
{
    (void)state;
    const instep_tensor x = zeros(INSTEP_FP32, SHAPE(ROWS, COLUMNS));
    const instep_tensor bias = zeros(INSTEP_FP32, SHAPE(COLUMNS));
    const instep_tensor labels = zeros(INSTEP_INT64, SHAPE(ROWS));
    const int64_t marked = (int64_t)(ROWS - 1) * COLUMNS + MARKED;
    assert_ok(instep_device_write(test_device, &(float){2}, element(&x, marked)));
    assert_ok(instep_device_write(test_device, &(float){-1}, element(&x, marked + 1)));

    assert_ok(instep_unary(test_device, INSTEP_RELU, &x, &x));
    assert_near(value_at(&x, marked + 1), 0, 0);
    assert_ok(instep_bias_backward(test_device, &x, &bias));
    assert_near(value_at(&bias, MARKED), 2, 0);

    int64_t answer = 0;
    assert_ok(instep_argmax(test_device, &x, &labels));
    assert_ok(instep_device_read(test_device, element(&labels, ROWS - 1), &answer));
    assert_int_equal(answer, MARKED);

    assert_ok(instep_binary(test_device, INSTEP_ADD, &x, &bias, &x));
    assert_near(value_at(&x, marked), 4, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_last_row_is_reached)};
    harness_start();
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

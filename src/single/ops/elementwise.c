#include "single/ops/elementwise.h"

#include "base/arithmetic.h"
#include "single/ops/ops_kernels.h"

#include "ops/elementwise.h"

#include <instep/ops.h>

// An operation with one input gives it as both `left` and `right`.
static instep_status launch(instep_device *device, ops_kernel which, const operand *left,
                            const operand *right, float factor, const operand *result)
{
    const instep_memory memories[] = {left->memory, right->memory, result->memory};
    const elementwise_parameters parameters = {
        .count = result->count,
        .right_count = right->count,
        .factor = factor,
    };
    const int64_t bytes =
        left->memory.bytes + (right == left ? 0 : right->memory.bytes) + result->memory.bytes;
    return ops_launch(device, which, divide_up(result->count, GROUP_ELEMENTS),
                      KERNEL_ARGUMENTS_MOVING(memories, parameters, bytes));
}

static instep_status require_element_for_element(const operand *output, const operand *input)
{
    TRY(require_same_shape(output, input));
    return require_apart_or_same(output, input);
}

instep_status elementwise_scale(instep_device *device, const operand *scaled, float factor)
{
    return launch(device, OPS_SCALE, scaled, scaled, factor, scaled);
}

instep_status instep_cast(instep_device *device, const instep_tensor *input,
                          const instep_tensor *output)
{
    operand x;
    operand y;
    TRY(READ_OPERAND(device, input, TAKES_FLOATS, &x));
    TRY(READ_OPERAND(device, output, TAKES_FLOATS, &y));
    TRY(require_element_for_element(&y, &x));
    if (x.dtype == y.dtype) {
        return device_copy(device, x.memory, y.memory);
    }
    return launch(device, ops_cast_kernel(x.dtype, y.dtype), &x, &x, 1, &y);
}

instep_status instep_scale(instep_device *device, const instep_tensor *input,
                           const instep_tensor *factor, const instep_tensor *output)
{
    operand x;
    operand scalar;
    operand y;
    TRY(READ_OPERAND(device, input, TAKES_FP32, &x));
    TRY(READ_OPERAND(device, factor, TAKES_FP32, &scalar));
    TRY(READ_OPERAND(device, output, TAKES_FP32, &y));
    if (scalar.count != 1) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: `factor` is %s, but must have one element",
                    __func__, operand_shape(&scalar).text);
    }
    TRY(require_element_for_element(&y, &x));
    TRY(require_apart_or_same(&y, &scalar));
    return launch(device, OPS_TIMES_SCALAR, &x, &scalar, 1, &y);
}

instep_status instep_relu(instep_device *device, const instep_tensor *input,
                          const instep_tensor *output)
{
    operand x;
    operand y;
    TRY(READ_OPERAND(device, input, TAKES_FP32, &x));
    TRY(READ_OPERAND(device, output, TAKES_FP32, &y));
    TRY(require_element_for_element(&y, &x));
    return launch(device, OPS_RELU, &x, &x, 1, &y);
}

instep_status instep_relu_backward(instep_device *device, const instep_tensor *output,
                                   const instep_tensor *output_gradient,
                                   const instep_tensor *input_gradient)
{
    operand y;
    operand dy;
    operand dx;
    TRY(READ_OPERAND(device, output, TAKES_FP32, &y));
    TRY(READ_OPERAND(device, output_gradient, TAKES_FP32, &dy));
    TRY(READ_OPERAND(device, input_gradient, TAKES_FP32, &dx));
    TRY(require_same_shape(&dy, &y));
    TRY(require_element_for_element(&dx, &y));
    TRY(require_element_for_element(&dx, &dy));
    return launch(device, OPS_RELU_BACKWARD, &y, &dy, 1, &dx);
}

instep_status instep_bias_add(instep_device *device, const instep_tensor *input,
                              const instep_tensor *bias, const instep_tensor *output)
{
    operand x;
    operand b;
    operand y;
    TRY(READ_OPERAND(device, input, TAKES_FP32, &x));
    TRY(READ_OPERAND(device, bias, TAKES_FP32, &b));
    TRY(READ_OPERAND(device, output, TAKES_FP32, &y));
    TRY(require_one_a_column(&b, &x));
    TRY(require_element_for_element(&y, &x));
    TRY(require_apart_or_same(&y, &b));
    return launch(device, OPS_BIAS_ADD, &x, &b, 1, &y);
}

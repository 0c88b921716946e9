#include "single/ops/operand.h"

#include <instep/ops/views.h>

#include <inttypes.h>

instep_status instep_view_transpose(const instep_tensor *tensor, int32_t axis, int32_t other_axis,
                                    instep_tensor *view)
{
    REFUSE_NULL(view);
    operand seen;
    TRY(operand_describe(__func__, "tensor", tensor, &seen));
    TRY(require_axis(&seen, &axis));
    TRY(require_axis(&seen, &other_axis));
    exchange_dims(seen.shape, axis, other_axis);
    exchange_dims(seen.strides, axis, other_axis);
    *view = operand_tensor(&seen);
    return INSTEP_OK;
}

static instep_status slice(operand *seen, int32_t axis, int64_t first, int64_t count)
{
    if (first < 0 || count < 0 || count > seen->shape[axis] - first) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s: `tensor` is %s, so axis %d has no run of %" PRId64 " from place %" PRId64,
                    seen->operation, operand_shape(seen).text, axis, count, first);
    }
    const int64_t skipped = seen->count > 0 ? first * seen->strides[axis] : 0;
    seen->shape[axis] = count;
    operand_refit(seen, skipped);
    return INSTEP_OK;
}

instep_status instep_view_slice(const instep_tensor *tensor, int32_t axis, int64_t first,
                                int64_t count, instep_tensor *view)
{
    REFUSE_NULL(view);
    operand seen;
    TRY(operand_describe(__func__, "tensor", tensor, &seen));
    TRY(require_axis(&seen, &axis));
    TRY(slice(&seen, axis, first, count));
    *view = operand_tensor(&seen);
    return INSTEP_OK;
}

instep_status instep_view_select(const instep_tensor *tensor, int32_t axis, int64_t place,
                                 instep_tensor *view)
{
    REFUSE_NULL(view);
    operand seen;
    TRY(operand_describe(__func__, "tensor", tensor, &seen));
    TRY(require_axis(&seen, &axis));
    TRY(slice(&seen, axis, place, 1));
    seen.dims--;
    for (int i = axis; i < seen.dims; i++) {
        seen.shape[i] = seen.shape[i + 1];
        seen.strides[i] = seen.strides[i + 1];
    }
    *view = operand_tensor(&seen);
    return INSTEP_OK;
}

static instep_status count_new_shape(int32_t dims, const int64_t *shape, int64_t *count)
{
    if (dims > 0 && !shape) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the view has %d dimensions, but a null shape", dims);
    }
    return shape_count("the view", dims, shape, count);
}

instep_status instep_view_broadcast(const instep_tensor *tensor, int32_t dims, const int64_t *shape,
                                    instep_tensor *view)
{
    REFUSE_NULL(view);
    operand seen;
    TRY(operand_describe(__func__, "tensor", tensor, &seen));
    TRY(count_new_shape(dims, shape, &(int64_t){0}));
    TRY(operand_broadcast(&seen, dims, shape));
    *view = operand_tensor(&seen);
    return INSTEP_OK;
}

// From the last dimension on, each new one takes its share of a run: old dimensions that are evenly
// spaced. False if it would span two runs.
static bool find_strides(const operand *old, operand *reshaped)
{
    int next = old->dims - 1;
    int64_t left = 1; // Of the run.
    int64_t stride = 1;
    for (int i = reshaped->dims - 1; i >= 0; i--) {
        for (; left % reshaped->shape[i] != 0 && next >= 0; next--) {
            if (old->shape[next] > 1 && left > 1 && old->strides[next] != left * stride) {
                return false;
            }
            stride = left == 1 ? old->strides[next] : stride;
            left *= old->shape[next];
        }
        reshaped->strides[i] = stride;
        stride *= reshaped->shape[i];
        left /= reshaped->shape[i];
    }
    return true;
}

instep_status instep_view_reshape(const instep_tensor *tensor, int32_t dims, const int64_t *shape,
                                  instep_tensor *view)
{
    REFUSE_NULL(view);
    operand old;
    TRY(operand_describe(__func__, "tensor", tensor, &old));
    operand reshaped = old;
    TRY(count_new_shape(dims, shape, &reshaped.count));
    reshaped.dims = dims;
    for (int i = 0; i < dims; i++) {
        reshaped.shape[i] = shape[i];
    }
    if (reshaped.count != old.count) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s: `tensor` is %s, and %s has another number of elements", __func__,
                    operand_shape(&old).text, operand_shape(&reshaped).text);
    }
    if (old.count > 0 && !find_strides(&old, &reshaped)) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s: `tensor` is %s with strides %s, which no strides show as %s; "
                    "instep_copy() makes it dense",
                    __func__, operand_shape(&old).text, shape_format(old.dims, old.strides).text,
                    operand_shape(&reshaped).text);
    }
    *view = operand_tensor(&reshaped);
    return INSTEP_OK;
}

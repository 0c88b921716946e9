#include "single/ops/operand.h"

#include "base/text.h"

static instep_status refuse_type(const operand *checked, unsigned types)
{
    char taken[64] = "";
    for (unsigned dtype = 0; types >> dtype; dtype++) {
        if (types >> dtype & 1) {
            APPEND_TO_LIST(taken, instep_dtype_name((instep_dtype)dtype));
        }
    }
    return FAIL(INSTEP_ERROR_UNSUPPORTED,
                "%s does not support %s for `%s` on the %s backend; it takes %s",
                checked->operation, instep_dtype_name(checked->dtype), checked->name,
                instep_backend_name(checked->device->info.backend), taken);
}

instep_status operand_read(const instep_device *device, const char *operation, const char *name,
                           const instep_tensor *tensor, unsigned types, operand *result)
{
    TRY(device_check(device));
    char what[96];
    FORMAT_TEXT(what, "%s: `%s`", operation, name);
    int64_t count = 0;
    TRY(device_check_tensor(device, what, tensor, &count));
    const instep_dtype dtype = dtype_or(tensor->dtype, INSTEP_FP32);
    *result = (operand){
        .device = device,
        .operation = operation,
        .name = name,
        .memory = memory_part(tensor->memory, 0, count * instep_dtype_size(dtype)),
        .dtype = dtype,
        .dims = tensor->dims,
        .shape = tensor->shape,
        .count = count,
    };
    return types >> dtype & 1 ? INSTEP_OK : refuse_type(result, types);
}

// `checked` has `dims` of the dimensions of `model`, from its `first` on.
static instep_status require_shape(const operand *checked, const operand *model, int32_t first,
                                   int32_t dims)
{
    bool matches = checked->dims == dims;
    for (int i = 0; matches && i < dims; i++) {
        matches = checked->shape[i] == model->shape[first + i];
    }
    if (matches) {
        return INSTEP_OK;
    }
    return FAIL(INSTEP_ERROR_ARGUMENT, "%s: `%s` is %s, so `%s` must be %s, not %s",
                checked->operation, model->name, operand_shape(model).text, checked->name,
                shape_format(dims, model->shape + first).text, operand_shape(checked).text);
}

static instep_status require_rows(const operand *checked)
{
    if (checked->dims == 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: `%s` is a scalar, which has no rows",
                    checked->operation, checked->name);
    }
    return INSTEP_OK;
}

instep_status require_same_shape(const operand *checked, const operand *model)
{
    return require_shape(checked, model, 0, model->dims);
}

instep_status require_one_a_column(const operand *checked, const operand *rows)
{
    TRY(require_rows(rows));
    return require_shape(checked, rows, rows->dims - 1, 1);
}

instep_status require_one_a_row(const operand *checked, const operand *rows)
{
    TRY(require_rows(rows));
    TRY(require_shape(checked, rows, 0, rows->dims - 1));
    if (rows->count == 0 && checked->count > 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: `%s` is %s, whose rows are empty", rows->operation,
                    rows->name, operand_shape(rows).text);
    }
    return INSTEP_OK;
}

instep_status require_apart(const operand *output, const operand *other)
{
    if (device_overlap(output->device, output->memory, other->memory)) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: `%s` overlaps `%s`", output->operation,
                    output->name, other->name);
    }
    return INSTEP_OK;
}

instep_status require_apart_or_same(const operand *output, const operand *input)
{
    const bool same = device_same_memory(output->device, output->memory, input->memory);
    return same ? INSTEP_OK : require_apart(output, input);
}

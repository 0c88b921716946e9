#include "single/update/sum_rows.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "single/runtime/host_kernel.h"

#include "update/sum_rows.h"

FUNCTION void add_row(int type, const void *restrict source, int64_t count, void *restrict target)
{
    for (int64_t i = 0; i < count; i++) {
        if (type == FP64) {
            ((double *)target)[i] += ((const double *)source)[i];
        } else {
            ((float *)target)[i] += load_float(type, source, i);
        }
    }
}

// Makes the type a constant, so that the loop vectorises.
FUNCTION void add_row_of(instep_dtype type, const void *source, int64_t count, void *target)
{
    if (type == BF16) {
        add_row(BF16, source, count, target);
    } else if (type == FP16) {
        add_row(FP16, source, count, target);
    } else if (type == FP32) {
        add_row(FP32, source, count, target);
    } else {
        add_row(FP64, source, count, target);
    }
}

FUNCTION void sum_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const sum_parameters parameters = *(const sum_parameters *)launch->parameters;
    const instep_dtype type = (instep_dtype)parameters.type;
    const int64_t size = instep_dtype_size(type);
    const int64_t sum_size = instep_dtype_size(sum_type(type));
    for (int64_t start = first * SUM_ELEMENTS; start < end * SUM_ELEMENTS; start += SUM_ELEMENTS) {
        const int64_t count = smaller(parameters.count - start, SUM_ELEMENTS);
        char *target = (char *)launch->memory[1] + start * sum_size;
        if (!parameters.keeps_target) {
            memset(target, 0, count * sum_size);
        }
        for (int64_t row = 0; row < parameters.rows; row++) {
            const int64_t offset = (row * parameters.count + start) * size;
            add_row_of(type, (const char *)launch->memory[0] + offset, count, target);
        }
    }
}

HOST_KERNEL(sum_on_host, sum_groups);

kernel_request sum_rows_request(instep_dtype type)
{
    kernel_request request = {
        .file = "update/sum_rows.cl",
        .entry = "sum_rows",
        .threads = SUM_THREADS,
        .host = sum_on_host,
    };
    FORMAT_TEXT(request.defines, "SOURCE=%s REAL_TYPE=%s", kernel_type_name(type),
                kernel_type_name(sum_type(type)));
    return request;
}

static instep_status launch_sum(instep_device *device, instep_dtype type, instep_memory source,
                                bool keeps_target, instep_memory target)
{
    const int64_t count = target.bytes / instep_dtype_size(sum_type(type));
    if (count == 0) {
        return INSTEP_OK;
    }
    const kernel_request request = sum_rows_request(type);
    const kernel *sum = NULL;
    TRY(kernel_get(device, &request, &sum));
    const int32_t rows = (int32_t)(source.bytes / instep_dtype_size(type) / count);
    const sum_parameters parameters = {count, rows, keeps_target, type};
    const instep_memory memories[] = {source, target};
    return kernel_launch(device, sum, divide_up(count, SUM_ELEMENTS),
                         KERNEL_ARGUMENTS_MOVING(memories, parameters,
                                                 source.bytes + (1 + keeps_target) * target.bytes));
}

instep_status sum_rows(instep_device *device, instep_dtype type, instep_memory source,
                       bool keeps_target, instep_memory target)
{
    const int64_t reach = device->root->largest_binding;
    if (reach == 0 || larger(source.bytes, target.bytes) <= reach) {
        return launch_sum(device, type, source, keeps_target, target);
    }
    // A piece of a row at a time. Each sum keeps its order.
    const int64_t widening = instep_dtype_size(sum_type(type)) / instep_dtype_size(type);
    for (int64_t start = 0; start < target.bytes; start += reach) {
        const instep_memory piece =
            memory_part(target, start, smaller(target.bytes - start, reach));
        for (int64_t row = 0; row < source.bytes; row += target.bytes / widening) {
            TRY(launch_sum(device, type,
                           memory_part(source, row + start / widening, piece.bytes / widening),
                           keeps_target || row > 0, piece));
        }
    }
    return INSTEP_OK;
}

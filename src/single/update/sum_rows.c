#include "single/update/sum_rows.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "single/runtime/host_kernel.h"

#include "update/sum_rows.h"

FUNCTION void add_row(int type, const void *restrict source, int64_t offset, int64_t count,
                      float *restrict target)
{
    for (int64_t i = 0; i < count; i++) {
        target[i] += load_float(type, source, offset + i);
    }
}

FUNCTION void sum_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const sum_parameters parameters = *(const sum_parameters *)launch->parameters;
    for (int64_t start = first * SUM_ELEMENTS; start < end * SUM_ELEMENTS; start += SUM_ELEMENTS) {
        const int64_t count = smaller(parameters.count - start, SUM_ELEMENTS);
        float *target = (float *)launch->memory[1] + start;
        if (!parameters.keeps_target) {
            memset(target, 0, count * sizeof *target);
        }
        for (int64_t row = 0; row < parameters.rows; row++) {
            const int64_t offset = row * parameters.count + start;
            if (parameters.type == BF16) {
                add_row(BF16, launch->memory[0], offset, count, target);
            } else {
                add_row(FP32, launch->memory[0], offset, count, target);
            }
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
    FORMAT_TEXT(request.defines, "SOURCE=%s", kernel_type_name(type));
    return request;
}

instep_status sum_rows(instep_device *device, instep_dtype type, instep_memory source,
                       bool keeps_target, instep_memory target)
{
    const int64_t count = target.bytes / (int64_t)sizeof(float);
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
                         KERNEL_ARGUMENTS(memories, parameters));
}

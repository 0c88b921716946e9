#include "common/tensors.h"

#include "common/job.h"

#include <string.h>

int64_t byte_count(const instep_tensor *tensor)
{
    return element_count(tensor) * instep_dtype_size(tensor->dtype);
}

instep_tensor new_tensor(instep_dtype dtype, int32_t dims, const int64_t *shape)
{
    instep_tensor tensor = {.dtype = dtype, .dims = dims};
    memcpy(tensor.shape, shape, dims * sizeof *shape);
    check(instep_device_allocate(job.device, byte_count(&tensor), &tensor.memory));
    return tensor;
}

instep_tensor first_rows(instep_tensor tensor, int64_t rows)
{
    tensor.shape[0] = rows;
    tensor.memory = instep_memory_slice(tensor.memory, 0, byte_count(&tensor));
    return tensor;
}

int64_t element_count(const instep_tensor *tensor)
{
    int64_t count = 1;
    for (int i = 0; i < tensor->dims; i++) {
        count *= tensor->shape[i];
    }
    return count;
}

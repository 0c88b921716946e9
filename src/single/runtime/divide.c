#include "single/runtime/divide.h"

#include "base/arithmetic.h"
#include "single/runtime/host_kernel.h"

#include "runtime/divide.h"

FUNCTION void divide_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const divide_parameters parameters = *(const divide_parameters *)launch->parameters;
    const int64_t last = smaller(end * DIVIDE_THREADS, parameters.count);
    for (int64_t index = first * DIVIDE_THREADS; index < last; index++) {
        divide_element(launch->memory[0], index, parameters);
    }
}

HOST_KERNEL(divide_on_host, divide_groups);

kernel_request divide_request(void)
{
    return (kernel_request){
        .file = "runtime/divide.cl",
        .entry = "divide",
        .threads = DIVIDE_THREADS,
        .host = divide_on_host,
    };
}

instep_status device_divide(instep_device *device, instep_dtype dtype, double divisor,
                            instep_memory values)
{
    const kernel_request request = divide_request();
    const kernel *divide = NULL;
    TRY(kernel_get(device, &request, &divide));
    for (int64_t done = 0; done < values.bytes;) {
        const instep_memory memories[] = {kernel_reach(device, values, done)};
        const divide_parameters parameters = {memories[0].bytes / instep_dtype_size(dtype), divisor,
                                              dtype};
        TRY(kernel_launch(device, divide, divide_up(parameters.count, DIVIDE_THREADS),
                          KERNEL_ARGUMENTS_MOVING(memories, parameters, 2 * memories[0].bytes)));
        done += memories[0].bytes;
    }
    return INSTEP_OK;
}

#include "single/ops/ops_kernels.h"

#include "base/arithmetic.h"
#include "single/ops/host/argmax.h"
#include "single/ops/host/column_sums.h"

// The kernel `name` is in kernels/ops/name.cl. The text of its defines comes last.
#define REQUEST(name, twin, ...)                                                                   \
    {                                                                                              \
        .file = "ops/" #name ".cl", .entry = #name, .threads = OPS_THREADS,                        \
        .defines = __VA_ARGS__, .host = (twin),                                                    \
    }

HOST_KERNEL(column_sums_on_host, column_sums_groups);
HOST_KERNEL(argmax_on_host, argmax_groups);

static const kernel_request requests[] = {
    [OPS_COLUMN_SUMS] = REQUEST(column_sums, column_sums_on_host, ""),
    [OPS_ARGMAX] = REQUEST(argmax, argmax_on_host, ""),
};

int ops_kernel_count(void)
{
    return COUNT_OF(requests);
}

kernel_request ops_kernel_request(int index)
{
    return requests[index];
}

instep_status ops_launch(instep_device *device, ops_kernel which, int64_t groups,
                         const kernel_arguments *arguments)
{
    if (groups == 0) {
        return INSTEP_OK;
    }
    const kernel_request request = ops_kernel_request((int)which);
    const kernel *built = NULL;
    TRY(kernel_get(device, &request, &built));
    return kernel_launch(device, built, groups, arguments);
}

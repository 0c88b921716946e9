#include "single/ops/ops_kernels.h"

#include "base/arithmetic.h"
#include "single/ops/host/argmax.h"
#include "single/ops/host/column_sums.h"
#include "single/ops/host/cross_entropy.h"
#include "single/ops/host/elementwise.h"

// The kernel `name` is in kernels/ops/name.cl. The text of its defines comes last.
#define REQUEST(name, twin, ...)                                                                   \
    {                                                                                              \
        .file = "ops/" #name ".cl", .entry = #name, .threads = OPS_THREADS,                        \
        .defines = __VA_ARGS__, .host = (twin),                                                    \
    }

// clang-format off
#define ELEMENTWISE_VARIANTS(X)                                                                    \
    X(OPS_SCALE,         SCALE,         FP32, FP32)                                                \
    X(OPS_TIMES_SCALAR,  TIMES_SCALAR,  FP32, FP32)                                                \
    X(OPS_RELU,          RELU,          FP32, FP32)                                                \
    X(OPS_RELU_BACKWARD, RELU_BACKWARD, FP32, FP32)                                                \
    X(OPS_BIAS_ADD,      ADD_TO_ROWS,   FP32, FP32)
// clang-format on

#define ELEMENTWISE_TWIN(id, operation, source, target)                                            \
    FUNCTION void groups_##id(const host_launch *launch, int64_t first, int64_t end)               \
    {                                                                                              \
        elementwise_groups(operation, source, target, launch, first, end);                         \
    }                                                                                              \
    HOST_KERNEL(twin_##id, groups_##id);

#define ELEMENTWISE_REQUEST(id, operation, source, target)                                         \
    [id] = REQUEST(elementwise, twin_##id,                                                         \
                   "OPERATION=" #operation " SOURCE=" #source " TARGET=" #target),

ELEMENTWISE_VARIANTS(ELEMENTWISE_TWIN)
OPS_CASTS(ELEMENTWISE_TWIN)
HOST_KERNEL(column_sums_on_host, column_sums_groups);
HOST_KERNEL(cross_entropy_on_host, cross_entropy_groups);
HOST_KERNEL(argmax_on_host, argmax_groups);

static const kernel_request requests[] = {
    [OPS_COLUMN_SUMS] = REQUEST(column_sums, column_sums_on_host, ""),
    [OPS_CROSS_ENTROPY] = REQUEST(cross_entropy, cross_entropy_on_host, ""),
    [OPS_ARGMAX] = REQUEST(argmax, argmax_on_host, ""),
    ELEMENTWISE_VARIANTS(ELEMENTWISE_REQUEST) OPS_CASTS(ELEMENTWISE_REQUEST)};

ops_kernel ops_cast_kernel(instep_dtype source, instep_dtype target)
{
#define CAST_ENTRY(id, operation, source, target) [source][target] = (id),
    static const ops_kernel casts[FP16 + 1][FP16 + 1] = {OPS_CASTS(CAST_ENTRY)};
    return casts[source][target];
}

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

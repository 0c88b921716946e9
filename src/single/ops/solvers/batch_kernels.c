#include "single/ops/solvers/batch_kernels.h"

#include "base/arithmetic.h"

#include "ops/solvers/batches.h"

static const kernel_request addresses = {
    .file = "ops/solvers/addresses.cl", .entry = "addresses", .threads = ADDRESS_THREADS};

static kernel_request reflect_request(instep_dtype type)
{
    kernel_request request = {
        .file = "ops/solvers/reflect.cl", .entry = "reflect", .threads = REFLECT_THREADS};
    FORMAT_TEXT(request.defines, "TYPE=%s", kernel_type_name(type));
    return request;
}

instep_status list_addresses(instep_stream *stream, const routine_call *call, column_batch other,
                             instep_memory lists)
{
    const int64_t size = instep_dtype_size(call->type);
    const instep_memory memories[] = {lists};
    const address_parameters parameters = {
        .count = call->count,
        .starts = {memory_address(call->a.memory), memory_address(other.memory)},
        .spacings = {call->a.spacing * size, other.spacing * size},
    };
    return launch_request(stream, &addresses, divide_up(call->count, ADDRESS_THREADS),
                          KERNEL_ARGUMENTS(memories, parameters));
}

instep_status apply_reflectors(instep_stream *stream, const routine_call *call)
{
    const kernel_request request = reflect_request(call->type);
    const instep_memory memories[] = {call->a.memory, call->values.memory, call->b.memory};
    const reflect_parameters parameters = {
        .reflector_spacing = call->a.spacing,
        .factor_spacing = call->values.spacing,
        .target_spacing = call->b.spacing,
        .rows = call->a.rows,
        .reflectors = call->a.columns,
        .columns = call->b.columns,
        .is_transposed = call->is_transposed,
        .starts_as_identity = call->routine == ROUTINE_FORM_Q,
    };
    return launch_request(stream, &request, call->count * call->b.columns,
                          KERNEL_ARGUMENTS(memories, parameters));
}

void batch_visit_kernels(kernel_visitor *visit)
{
    visit(addresses);
    visit(reflect_request(INSTEP_FP32));
}

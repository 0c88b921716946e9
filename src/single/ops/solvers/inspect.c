#include "single/ops/solvers/inspect.h"

#include "base/arithmetic.h"
#include "single/runtime/host_kernel.h"

FUNCTION void inspect_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const inspect_parameters *given = launch->parameters;
    const i64 last = smaller(end * INSPECT_GROUP, given->count);
    for (i64 element = first * INSPECT_GROUP; element < last; element++) {
        const element_place at = find_element(given, element);
        inspect_element(given->type, given, launch->memory[0], launch->memory[1], element, at,
                        fetch(given->type, given->kind, launch->memory[0], at.index));
    }
}

HOST_KERNEL_ONCE(inspect_on_host, inspect_groups);

kernel_request inspect_request(instep_dtype type)
{
    kernel_request request = {.file = "ops/solvers/inspect.cl",
                              .entry = "inspect",
                              .threads = INSPECT_THREADS,
                              .host = inspect_on_host};
    COPY_TEXT(request.defines, type == INSTEP_FP64 ? "TYPE=FP64" : "TYPE=FP32");
    return request;
}

instep_status inspect(instep_stream *stream, const inspection *asked)
{
    const column_batch matrices = asked->matrices;
    const int64_t elements = (int64_t)matrices.rows * matrices.columns;
    const inspect_parameters parameters = {
        .count = asked->count * elements,
        .spacing = matrices.spacing,
        .rows = matrices.rows,
        .elements = elements,
        .tolerance = asked->tolerance,
        .type = asked->type,
        .kind = asked->kind,
        .number = asked->number,
        .marks_each = asked->marks_each,
    };
    const kernel_request request = inspect_request(asked->type);
    const instep_memory memories[] = {matrices.memory, asked->record};
    const int64_t bytes = parameters.count * instep_dtype_size(asked->type);
    return launch_request(stream, &request, divide_up(parameters.count, INSPECT_GROUP),
                          KERNEL_ARGUMENTS_MOVING(memories, parameters, bytes));
}

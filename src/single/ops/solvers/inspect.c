#include "single/ops/solvers/inspect.h"

#include "base/arithmetic.h"
#include "single/runtime/host_kernel.h"

FUNCTION void inspect_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const inspect_parameters *given = launch->parameters;
    for (i64 group = first; group < end; group++) {
        element_place at = find_group(given, group);
        for (int i = 0; i < INSPECT_GROUP && at.matrix < given->count; i++) {
            inspect_element(given->type, given->kind, given, launch->memory[0], launch->memory[1],
                            at, fetch(given->type, given->kind, given, launch->memory[0], at));
            at = move_on(given, at, 1);
        }
    }
}

HOST_KERNEL_ONCE(inspect_on_host, inspect_groups);

kernel_request inspect_request(instep_dtype type, inspection_kind kind)
{
    kernel_request request = {.file = "ops/solvers/inspect.cl",
                              .entry = "inspect",
                              .threads = INSPECT_THREADS,
                              .host = inspect_on_host};
    FORMAT_TEXT(request.defines, "TYPE=%s KIND=%d", kernel_type_name(type), (int)kind);
    return request;
}

instep_status inspect(instep_stream *stream, const inspection *asked)
{
    const column_batch matrices = asked->matrices;
    const int64_t elements = (int64_t)matrices.rows * matrices.columns;
    const inspect_parameters parameters = {
        .count = asked->count,
        .spacing = matrices.spacing,
        .rows = matrices.rows,
        .elements = (u32)elements,
        .tolerance = asked->tolerance,
        .type = asked->type,
        .kind = asked->kind,
        .number = asked->number,
        .marks_each = asked->marks_each,
    };
    const kernel_request request = inspect_request(asked->type, asked->kind);
    const instep_memory memories[] = {matrices.memory, asked->record};
    const int64_t bytes = asked->count * elements * instep_dtype_size(asked->type);
    return launch_request(stream, &request, divide_up(asked->count * elements, INSPECT_GROUP),
                          KERNEL_ARGUMENTS_MOVING(memories, parameters, bytes));
}

// Launches kernels/ops/transformer/rope.cl.
#include "base/arithmetic.h"
#include "base/text.h"
#include "single/ops/transformer/transformer.h"

enum { ROPE_THREADS = 256 };

static kernel_request rope_request(const rope_parameters *parameters, int pack)
{
    kernel_request request = {
        .file = "ops/transformer/rope.cl",
        .entry = "rope",
        .threads = ROPE_THREADS,
        .host = rope_on_host,
    };
    FORMAT_TEXT(request.defines, "TYPE=%d HALVES=%d PACK=%d DIMS=%d", parameters->type,
                parameters->pairs_halves, pack, (int)parameters->layout.dims);
    return request;
}

static instep_status launch_rope(workspace *room, rope_parameters parameters,
                                 operand slots[ROW_SLOTS])
{
    const int64_t width = operand_columns(&slots[0]);
    const int pack = widest_pack(slots[0].dtype, width / 2);
    TRY(make_rows_packed(room, READ, pack, &slots[0]));
    TRY(make_rows_packed(room, READ, pack, &slots[1]));
    TRY(make_rows_packed(room, READ, pack, &slots[2]));
    TRY(make_rows_packed(room, WRITTEN, pack, &slots[ROW_OUTPUT]));

    parameters.layout = lay_out_rows(slots);
    parameters.group_rows = (int32_t)divide_up(HOST_GROUP_ELEMENTS, width);
    const int group_elements = ROPE_THREADS * 2 * pack;
    const int64_t groups = room->stream->backend->build
                               ? divide_up(slots[0].count, group_elements)
                               : divide_up(parameters.layout.rows, parameters.group_rows);
    instep_memory memories[ROW_SLOTS];
    const int64_t bytes = bind_rows(slots, memories);
    const kernel_request request = rope_request(&parameters, pack);
    return launch_request(room->stream, &request, groups,
                          KERNEL_ARGUMENTS_MOVING(memories, parameters, bytes));
}

instep_status rope_run(instep_stream *stream, bool pairs_halves, float direction,
                       operand slots[ROW_SLOTS])
{
    if (slots[0].count == 0) {
        return INSTEP_OK;
    }
    const rope_parameters parameters = {
        .direction = direction,
        .type = (int32_t)slots[0].dtype,
        .pairs_halves = pairs_halves,
    };
    workspace room = {.stream = stream};
    return workspace_finish(&room, launch_rope(&room, parameters, slots));
}

void rope_visit_kernels(kernel_visitor *visit)
{
    visit(rope_request(&(rope_parameters){.layout.dims = 3, .type = BF16, .pairs_halves = 1}, 2));
}

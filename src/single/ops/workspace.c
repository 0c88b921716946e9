#include "single/ops/workspace.h"

#include "single/ops/elementwise/elementwise.h"

static instep_status require_place(int count, int capacity)
{
    return count < capacity ? INSTEP_OK
                            : FAIL(INSTEP_ERROR_MEMORY, "a workspace holds %d pieces", capacity);
}

instep_status workspace_memory(workspace *room, int64_t bytes, instep_memory *memory)
{
    TRY(require_place(room->piece_count, WORKSPACE_PIECES));
    TRY(device_borrow(room->stream, bytes, memory));
    room->pieces[room->piece_count++] = *memory;
    return INSTEP_OK;
}

instep_status workspace_operand(workspace *room, const operand *model, instep_dtype dtype,
                                int32_t dims, const int64_t *shape, operand *result)
{
    operand made = {model->device, model->operation, model->name, .dtype = dtype, .dims = dims};
    TRY(shape_count(model->operation, dims, shape, &made.count));
    for (int i = 0; i < dims; i++) {
        made.shape[i] = shape[i];
    }
    dense_strides(dims, shape, made.strides);
    TRY(workspace_memory(room, made.count * instep_dtype_size(dtype), &made.memory));
    *result = made;
    return INSTEP_OK;
}

static instep_status copy_back_later(workspace *room, const operand *stand_in,
                                     const operand *callers)
{
    TRY(require_place(room->output_count, WORKSPACE_OUTPUTS));
    room->outputs[room->output_count].stand_in = *stand_in;
    room->outputs[room->output_count++].callers = *callers;
    return INSTEP_OK;
}

instep_status workspace_stand_in(workspace *room, operand_use use, instep_dtype dtype,
                                 operand *replaced)
{
    const operand callers = *replaced;
    TRY(workspace_operand(room, &callers, dtype, callers.dims, callers.shape, replaced));
    TRY(use & WRITTEN ? copy_back_later(room, replaced, &callers) : INSTEP_OK);
    return use & READ ? elementwise_copy(room->stream, &callers, replaced) : INSTEP_OK;
}

instep_status workspace_make_dense(workspace *room, operand_use use, int64_t alignment,
                                   operand *replaced)
{
    const bool will_do = operand_is_dense(replaced) && operand_is_aligned(replaced, alignment);
    return will_do ? INSTEP_OK : workspace_stand_in(room, use, replaced->dtype, replaced);
}

instep_status workspace_align(workspace *room, operand_use use, int64_t alignment,
                              operand *replaced)
{
    if (operand_is_aligned(replaced, alignment)) {
        return INSTEP_OK;
    }
    const operand callers = *replaced;
    TRY(workspace_memory(room, callers.memory.bytes, &replaced->memory));
    TRY(use & WRITTEN ? copy_back_later(room, replaced, &callers) : INSTEP_OK);
    return use & READ ? device_copy(room->stream, callers.memory, replaced->memory) : INSTEP_OK;
}

instep_status workspace_finish(workspace *room, instep_status status)
{
    for (int i = 0; i < room->output_count && status == INSTEP_OK; i++) {
        status =
            elementwise_copy(room->stream, &room->outputs[i].stand_in, &room->outputs[i].callers);
    }
    while (room->piece_count > 0) {
        device_give_back(room->stream, room->pieces[--room->piece_count]);
    }
    room->output_count = 0;
    return status;
}

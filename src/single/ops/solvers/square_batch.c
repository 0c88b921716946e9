// The decompositions of solvers.h. A row-major matrix is the column-major one of its transpose.
#include "base/arithmetic.h"
#include "single/ops/solvers/inspect.h"
#include "single/ops/solvers/solvers.h"

// The room holds the library's infos, then the reflectors' factors, and then the routines' own.
static routine_call call_for(const square_batch *batch, routine wanted, instep_memory room)
{
    const int side = (int)batch->side;
    const int64_t size = instep_dtype_size(batch->type);
    // A whole number of alignments for each, as their place must not change the bits either.
    const int64_t factor_bytes = round_up(side * size, SOLVERS_ALIGNMENT);
    const int64_t info_bytes = round_up(batch->count * (int64_t)sizeof(int32_t), SOLVERS_ALIGNMENT);
    const int64_t used = info_bytes + batch->count * factor_bytes;
    return (routine_call){
        .routine = wanted,
        .type = batch->type,
        .count = batch->count,
        .a = {batch->memory, side, side, larger(batch->spacing, batch->side * side)},
        .values = {memory_part(room, info_bytes, used - info_bytes), side, 1, factor_bytes / size},
        .wants_vectors = true,
        .is_solved_together = batch->is_solved_together,
        .infos = memory_part(room, 0, info_bytes),
        .room = memory_part(room, used, room.bytes - used),
    };
}

instep_status solvers_room(instep_stream *stream, const square_batch *batch, int64_t *bytes)
{
    static const routine routines[] = {ROUTINE_SYMMETRIC_EIGEN, ROUTINE_QR, ROUTINE_FORM_Q};
    *bytes = 0;
    for (int i = 0; i < 2 * COUNT_OF(routines); i++) {
        routine_call call = call_for(batch, routines[i / 2], (instep_memory){0});
        call.is_solved_together &= i % 2; // A shorter batch may go one by one.
        int64_t needed = 0;
        TRY(routine_room(stream, &call, &needed));
        *bytes = larger(*bytes, call.room.offset + needed);
    }
    return INSTEP_OK;
}

static instep_status mark(instep_stream *stream, const routine_call *call, inspection_kind kind,
                          column_batch matrices, instep_memory infos)
{
    return inspect(stream, &(inspection){kind, call->type, call->count, matrices,
                                         .marks_each = true, .record = infos});
}

static instep_status begin(instep_stream *stream, const routine_call *call, inspection_kind part,
                           instep_memory infos)
{
    TRY(device_check_running(stream, "a decomposition of matrices"));
    TRY(device_fill(stream, 0, memory_part(infos, 0, call->count * (int64_t)sizeof(int32_t))));
    return mark(stream, call, part, call->a, infos);
}

instep_status solvers_diagonalize(instep_stream *stream, const square_batch *batch,
                                  instep_memory values, instep_memory infos, instep_memory room)
{
    routine_call call = call_for(batch, ROUTINE_SYMMETRIC_EIGEN, room);
    call.values = (column_batch){values, call.a.rows, 1, call.a.rows};
    TRY(begin(stream, &call, SCREEN_LOWER, infos));
    TRY(routine_run(stream, &call));
    TRY(mark(stream, &call, INFOS, infos_as_batch(call.infos), infos));
    return mark(stream, &call, SCREEN_WHOLE, call.values, infos); // One may have overflowed.
}

instep_status solvers_orthogonalize(instep_stream *stream, const square_batch *batch,
                                    instep_memory infos, instep_memory room)
{
    routine_call call = call_for(batch, ROUTINE_QR, room);
    TRY(begin(stream, &call, SCREEN_WHOLE, infos));
    TRY(routine_run(stream, &call));
    call.routine = ROUTINE_FORM_Q;
    TRY(routine_run(stream, &call));
    return mark(stream, &call, SCREEN_WHOLE, call.a, infos); // A length may have overflowed.
}

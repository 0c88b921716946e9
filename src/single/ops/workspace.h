// The memory that one call borrows from the pool, and the dense copies that stand in for operands
// which a kernel or a library cannot take as they lie.
//
//   workspace room = {.stream = stream};
//   return workspace_finish(&room, do_the_work(&room, &input, &output));
#pragma once

#include "single/ops/operand.h"

enum { WORKSPACE_PIECES = 24, WORKSPACE_OUTPUTS = 4 };

typedef struct workspace {
    instep_stream *stream;
    int piece_count;
    instep_memory pieces[WORKSPACE_PIECES];
    int output_count;
    struct {
        operand stand_in;
        operand callers;
    } outputs[WORKSPACE_OUTPUTS];
} workspace;

// It starts on a multiple of 256 bytes, and holds anything.
instep_status workspace_memory(workspace *room, int64_t bytes, instep_memory *memory);

// A dense operand. Messages call it by the name of `model`.
instep_status workspace_operand(workspace *room, const operand *model, instep_dtype dtype,
                                int32_t dims, const int64_t *shape, operand *result);

typedef enum operand_use { READ = 1, WRITTEN = 2, UPDATED = READ | WRITTEN } operand_use;

// Puts a dense operand of `dtype` in the place of `*replaced`. What is read is copied now, and what
// is written is copied back at the end.
instep_status workspace_stand_in(workspace *room, operand_use use, instep_dtype dtype,
                                 operand *replaced);

// The same, unless it is dense and starts on a multiple of `alignment` bytes.
instep_status workspace_make_dense(workspace *room, operand_use use, int64_t alignment,
                                   operand *replaced);

// Unless it starts on a multiple of `alignment` bytes, a copy with the same strides stands in.
instep_status workspace_align(workspace *room, operand_use use, int64_t alignment,
                              operand *replaced);

// Copies the outputs back if `status` is INSTEP_OK, and frees all in the stream's order.
instep_status workspace_finish(workspace *room, instep_status status);

// Softmax and cross-entropy on WebGPU, by kernels/ops/transformer/softmax.wgsl.
#include "single/ops/webgpu.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "single/ops/index_fault.h"
#include "single/ops/transformer/transformer.h"

#include "ops/index_fault.h"

// A lane goes through its part of a row three times, and lavapipe allows it 65,535 turns in all.
enum { LONGEST_ROW = 1 << 22 };

typedef struct softmax_parameters {
    uint32_t rows;
    uint32_t columns;
    uint32_t lanes;
    float scale;
} softmax_parameters;

static const char *const entries[] = {[SOFTMAX] = "softmax",
                                      [SOFTMAX_BACKWARD] = "softmax_backward",
                                      [CROSS_ENTROPY] = "cross_entropy"};

instep_status softmax_on_webgpu(workspace *room, row_job *job)
{
    const operand *model = &job->slots[0];
    const int64_t columns = operand_columns(model);
    if (columns > LONGEST_ROW) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "%s: `%s` is %s, but on the %s backend a row may have %d elements",
                    model->operation, model->name, operand_shape(model).text,
                    instep_backend_name(room->stream->info.backend), LONGEST_ROW);
    }
    operand *const bound[WGSL_MEMORIES] = {&job->slots[0], &job->slots[1], &job->side,
                                           &job->slots[ROW_OUTPUT], &job->totals};
    instep_memory memories[WGSL_MEMORIES + 1] = {0};
    int64_t bytes = 0;
    for (int i = 0; i < WGSL_MEMORIES; i++) {
        if (bound[i]->name) {
            TRY(wgsl_make_dense(room, i < WGSL_OUTPUT ? READ : WRITTEN, bound[i]));
            memories[i] = bound[i]->memory;
            bytes += operand_bytes(bound[i]);
        }
    }
    TRY(job->side.name ? index_fault_memory(room->stream, &memories[WGSL_MEMORIES]) : INSTEP_OK);

    const softmax_parameters given = {(uint32_t)(model->count / columns), (uint32_t)columns,
                                      wgsl_lanes(columns, WGSL_THREADS), (float)job->scalar};
    kernel_request request = {.file = "ops/transformer/softmax.wgsl",
                              .entry = entries[job->operation],
                              .threads = WGSL_THREADS};
    FORMAT_TEXT(request.defines, "TYPE=%d LABEL=%d FAULT=%d", model->dtype, job->side.dtype,
                FAULT_OF_CROSS_ENTROPY);
    return launch_request(room->stream, &request, divide_up(given.rows, WGSL_THREADS / given.lanes),
                          KERNEL_ARGUMENTS_MOVING(memories, given, bytes));
}

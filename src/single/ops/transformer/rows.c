// Launches kernels/ops/transformer/rows.cl.
#include "base/text.h"
#include "single/ops/elementwise/elementwise.h"
#include "single/ops/index_fault.h"
#include "single/ops/reductions/reductions.h"
#include "single/ops/transformer/transformer.h"
#include "single/ops/webgpu.h"

static kernel_request rows_request(const row_parameters *parameters, row_plan plan)
{
    kernel_request request = {
        .file = "ops/transformer/rows.cl",
        .entry = "rows",
        .threads = plan.threads,
        .host = rows_on_host,
    };
    FORMAT_TEXT(request.defines,
                "OPERATION=%d TYPE=%d WEIGHT=%d INPUTS=%d WRITES=%d DIMS=%d PACK=%d TURNS=%d "
                "TEAM=%d LONG=%d SKEWED=%d RESIDENT=%d",
                parameters->operation, parameters->type, parameters->weight_type,
                parameters->inputs, parameters->has_output, (int)parameters->layout.dims, plan.pack,
                plan.turns, plan.team, plan.is_long, plan.is_skewed, plan.resident);
    return request;
}

static instep_status arrange_operands(workspace *room, row_plan plan, row_job *job)
{
    TRY(plan.is_skewed ? make_skews_alike(room, plan.pack, job->slots) : INSTEP_OK);
    for (int slot = 0; !plan.is_skewed && slot < ROW_SLOTS; slot++) {
        operand *rows = &job->slots[slot];
        TRY(rows->name ? make_rows_packed(room, slot_use(slot), plan.pack, rows) : INSTEP_OK);
    }
    if (job->operation == CROSS_ENTROPY) {
        TRY(workspace_make_dense(room, READ, 1, &job->side));
        return workspace_make_dense(room, WRITTEN, 1, &job->totals);
    }
    return job->side.name ? make_rows_packed(room, READ, plan.pack, &job->side) : INSTEP_OK;
}

static row_parameters describe_job(const row_job *job)
{
    const bool has_weight = job->side.name && job->operation != CROSS_ENTROPY;
    return (row_parameters){
        .layout = lay_out_rows(job->slots),
        .scalar = (float)job->scalar,
        .label_type = (int32_t)job->side.dtype,
        .operation = job->operation,
        .inputs = job->slots[2].name   ? 3
                  : job->slots[1].name ? 2
                                       : 1,
        .has_output = job->slots[ROW_OUTPUT].name != NULL,
        .type = (int32_t)job->slots[0].dtype,
        .weight_type = (int32_t)(has_weight ? job->side.dtype : job->slots[0].dtype),
    };
}

static instep_status launch_rows(workspace *room, row_job *job)
{
    row_parameters parameters = describe_job(job);
    const row_plan plan = plan_rows(room->stream, &parameters);
    TRY(arrange_operands(room, plan, job));
    parameters.layout = lay_out_rows(job->slots); // Copies lie differently.
    parameters.rounds = plan.rounds;

    operand totals = job->totals;
    if (job->operation == RMS_NORM_BACKWARD) {
        const int64_t shape[] = {plan.groups, parameters.layout.columns};
        TRY(workspace_operand(room, &job->totals, INSTEP_FP32, 2, shape, &totals));
    }
    instep_memory memories[ROW_MEMORIES];
    const int64_t bytes = bind_rows(job->slots, memories);
    memories[ROW_SIDE] = job->side.name ? job->side.memory : memories[0];
    memories[ROW_TOTALS] = totals.name ? totals.memory : memories[0];
    memories[ROW_FAULT] = memories[0];
    if (job->operation == CROSS_ENTROPY) {
        TRY(index_fault_memory(room->stream, &memories[ROW_FAULT]));
    }
    const kernel_request request = rows_request(&parameters, plan);
    TRY(launch_request(room->stream, &request, plan.groups,
                       KERNEL_ARGUMENTS_MOVING(memories, parameters, bytes)));
    if (job->operation != RMS_NORM_BACKWARD) {
        return INSTEP_OK;
    }
    return reductions_reduce(room->stream, INSTEP_SUM, 0, &totals, &job->totals);
}

instep_status rows_run(instep_stream *stream, row_job *job)
{
    if (job->slots[0].count == 0) {
        return job->totals.name ? elementwise_fill(stream, 0, &job->totals) : INSTEP_OK;
    }
    workspace room = {.stream = stream};
    return workspace_finish(&room,
                            (is_webgpu(stream) ? softmax_on_webgpu : launch_rows)(&room, job));
}

void transformer_visit_kernels(kernel_visitor *visit)
{
    // The compiler checks every operation's text in each, as it drops the others only afterwards.
    row_parameters parameters = {
        .layout.dims = 2,
        .operation = RMS_NORM_BACKWARD,
        .inputs = 3,
        .has_output = 1,
        .type = BF16,
        .weight_type = FP32,
    };
    row_plan plan = {.pack = 2, .turns = 1, .team = 64, .threads = 256, .resident = 1024};
    visit(rows_request(&parameters, plan));
    parameters.operation = CROSS_ENTROPY;
    parameters.inputs = 1;
    plan.is_skewed = true;
    plan.team = 2 * plan.threads;
    visit(rows_request(&parameters, plan)); // Not the first, as only Hopper has clusters.
    rope_visit_kernels(visit);
}

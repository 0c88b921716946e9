// Plans and launches kernels/ops/transformer/rows.cl. The order of a row's sums follows from the
// plan, so that may depend on the shape, the types and the model of device, but on nothing else.
#include "base/arithmetic.h"
#include "base/text.h"
#include "single/ops/elementwise/elementwise.h"
#include "single/ops/index_fault.h"
#include "single/ops/reductions/reductions.h"
#include "single/ops/transformer/transformer.h"

enum {
    USUAL_THREADS = 256, // Every OpenCL device allows them.
    MOST_CLUSTER_GROUPS = 8,
    HOST_PARTIAL_SUMS = 128,
};

// The constants of a kernel.
typedef struct row_plan {
    int pack;
    int turns;
    int team;
    int threads;
    int resident;
    bool is_long;
} row_plan;

static row_plan plan_rows(const instep_device *device, const row_parameters *parameters)
{
    const int64_t columns = parameters->layout.columns;
    const bool is_cuda = device->info.backend == INSTEP_BACKEND_CUDA;
    const bool has_slopes = parameters->operation == RMS_NORM_BACKWARD;
    row_plan plan = {.pack = widest_pack((instep_dtype)parameters->type, columns), .team = 1};
    const int64_t packs = columns / plan.pack;
    const int most_threads = is_cuda ? 512 : USUAL_THREADS;
    const int most_groups = device->root->is_hopper && !has_slopes ? MOST_CLUSTER_GROUPS : 1;
    const int values = is_cuda ? (parameters->inputs > 1 ? 16 : 32) : 16;
    const int most_turns = (int)larger(1, values / plan.pack);
    const int least_team = 64 / (plan.pack * type_size(parameters->type));
    while (plan.team < most_threads * most_groups &&
           (plan.team * most_turns < packs || (plan.team < least_team && plan.team < packs))) {
        plan.team *= 2;
    }
    plan.turns = (int)smaller(divide_up(packs, plan.team), most_turns);
    plan.is_long = plan.turns * plan.team < packs;
    plan.threads = (int)larger(USUAL_THREADS, plan.team / most_groups);
    plan.threads = (int)larger(plan.threads, smaller(plan.team, most_threads));
    plan.resident = (int)larger(plan.threads, 1024);
    return plan;
}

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
                "TEAM=%d LONG=%d RESIDENT=%d",
                parameters->operation, parameters->type, parameters->weight_type,
                parameters->inputs, parameters->has_output, (int)parameters->layout.dims, plan.pack,
                plan.turns, plan.team, plan.is_long, plan.resident);
    return request;
}

// Sets the rounds, and returns the number of groups. Each of RMSNorm's backward leaves a row of
// partial sums, so there are no more of those than fill the device.
static int64_t divide_rows(const instep_device *device, row_plan plan, row_parameters *parameters)
{
    const row_layout *layout = &parameters->layout;
    const bool has_slopes = parameters->operation == RMS_NORM_BACKWARD;
    if (!device->backend->build) {
        parameters->rounds = larger(divide_up(HOST_GROUP_ELEMENTS, layout->columns),
                                    has_slopes ? divide_up(layout->rows, HOST_PARTIAL_SUMS) : 1);
        return divide_up(layout->rows, parameters->rounds);
    }
    const int64_t batches = divide_up(layout->rows, larger(plan.threads / plan.team, 1));
    // A CPU's compute units are its threads, on which no result may depend.
    const int64_t units = device->info.is_gpu ? larger(device->info.compute_units, 1) : 16;
    parameters->rounds = has_slopes ? divide_up(batches, units * plan.resident / plan.threads) : 1;
    return divide_up(batches, parameters->rounds) * larger(plan.team / plan.threads, 1);
}

static instep_status arrange_operands(workspace *room, row_job *job)
{
    const int pack = widest_pack(job->slots[0].dtype, operand_columns(&job->slots[0]));
    for (int slot = 0; slot < ROW_SLOTS; slot++) {
        const operand_use use = slot == ROW_OUTPUT ? WRITTEN : READ;
        TRY(job->slots[slot].name ? make_rows_packed(room, use, pack, &job->slots[slot])
                                  : INSTEP_OK);
    }
    if (job->operation == CROSS_ENTROPY) {
        TRY(workspace_make_dense(room, READ, 1, &job->side));
        return workspace_make_dense(room, WRITTEN, 1, &job->totals);
    }
    return job->side.name ? make_rows_packed(room, READ, pack, &job->side) : INSTEP_OK;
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
    TRY(arrange_operands(room, job));
    row_parameters parameters = describe_job(job);
    const row_plan plan = plan_rows(room->stream, &parameters);
    const int64_t groups = divide_rows(room->stream, plan, &parameters);

    operand totals = job->totals;
    if (job->operation == RMS_NORM_BACKWARD) {
        const int64_t shape[] = {groups, parameters.layout.columns};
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
    TRY(launch_request(room->stream, &request, groups,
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
    return workspace_finish(&room, launch_rows(&room, job));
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
    plan.team = 2 * plan.threads;
    visit(rows_request(&parameters, plan)); // Not the first, as only Hopper has clusters.
    rope_visit_kernels(visit);
}

// Reductions and searches. Each pass reduces the chunks of the axis, until there is but one. So no
// chain of additions is long, however long the axis is.
#include "base/arithmetic.h"
#include "base/text.h"
#include "single/ops/elementwise/elementwise.h"
#include "single/ops/reductions/host.h"
#include "single/ops/reductions/pass.h"
#include "single/ops/reductions/reductions.h"
#include "single/ops/webgpu.h"

enum {
    // Loads in flight: single elements need more of them to fill the memory's pipe.
    PACK_TURNS = 4,
    ELEMENT_TURNS = 16,
    CHUNK_BATCHES = 8,
    WIDTH = 32,
};

// What a pass reads or writes. Places exist between the passes of a search, and after its last.
typedef struct findings {
    operand values;
    operand places;
} findings;

kernel_request reduce_request(const pass *plan)
{
    kernel_request request = {
        .file = "ops/reductions/reduce.cl",
        .entry = "reduce",
        .threads = LINE_THREADS,
        .host = twins_in(plan->arithmetic)->reduce,
    };
    const line_parameters *given = &plan->given;
    if (!plan->is_on_host) {
        FORMAT_TEXT(request.defines,
                    "OPERATION=%d SEARCH=%d NUMBER=%d TYPE=%d RESULT=%d PACK=%d ALONG=%d TURNS=%d",
                    given->operation, given->is_search, plan->arithmetic, given->input_type,
                    given->output_type, plan->pack, given->is_along, plan->turns);
    }
    return request;
}

// Rows that cannot all be aligned are read by elements, which neighbouring threads can coalesce.
static void arrange(pass *plan)
{
    const line_parameters *given = &plan->given;
    const int64_t size = instep_dtype_size(given->input_type);
    pass_choose_packs(plan, size, given->inner == 1);
    if (given->is_along && plan->outer > 1 && given->length % plan->pack != 0) {
        pass_choose_packs(plan, size, false);
    }
    const bool has_packs = plan->pack > 1;
    plan->turns = has_packs || given->length <= PACK_TURNS ? PACK_TURNS : ELEMENT_TURNS;
    pass_choose_teams(plan, WIDTH, has_packs ? 2 * plan->turns : plan->turns);
}

static int64_t even_chunk_length(const pass *plan)
{
    const int64_t step = pass_step(plan);
    const int64_t most = step * (plan->is_on_host ? HOST_TURNS : plan->turns * CHUNK_BATCHES);
    return round_up(divide_up(plan->given.length, divide_up(plan->given.length, most)), step);
}

static instep_status launch(instep_stream *stream, pass *plan, int64_t groups,
                            const findings *source, const findings *target)
{
    line_parameters *given = &plan->given;
    given->output_type = given->is_search ? plan->arithmetic : target->values.dtype;
    given->is_aligned =
        pass_is_aligned(plan, &source->values, given->outer_stride, given->stride) &&
        (given->is_along || pass_is_aligned(plan, &target->values, 0, 0));
    const instep_memory memories[] = {source->values.memory, target->values.memory,
                                      source->places.memory, target->places.memory};
    const int64_t bytes = operand_bytes(&source->values) + operand_bytes(&target->values);
    const kernel_request request = reduce_request(plan);
    return launch_request(stream, &request, groups,
                          KERNEL_ARGUMENTS_MOVING(memories, *given, bytes));
}

instep_status reduce_chunks(workspace *room, const pass *scan, const operand *input,
                            operand *totals)
{
    pass plan = *scan;
    arrange(&plan);
    const int64_t groups = pass_cut(&plan, scan->given.chunk_length);
    TRY(pass_totals(room, &plan, input, plan.arithmetic, totals));
    return launch(room->stream, &plan, groups, &(findings){*input, *input},
                  &(findings){*totals, *totals});
}

static instep_status run_passes(workspace *room, instep_reduction reduction, bool is_search,
                                int32_t axis, const operand *input, operand output)
{
    TRY(is_search && output.dtype != INSTEP_INT64
            ? workspace_stand_in(room, WRITTEN, INSTEP_INT64, &output)
            : workspace_make_dense(room, WRITTEN, 1, &output));
    const int operation = reduction == INSTEP_MEAN ? TAKE_SUM : (int)reduction;
    findings source = {*input, *input};
    for (bool is_first = true;; is_first = false) {
        pass plan;
        TRY(pass_begin(room, operation, is_first ? axis : 1, &source.values, output.dtype, &plan));
        plan.given.is_search = is_search;
        plan.given.has_earlier = !is_first;
        arrange(&plan);
        const int64_t groups = pass_cut(&plan, even_chunk_length(&plan));
        if (plan.given.chunks == 1) {
            plan.given.divisor = reduction == INSTEP_MEAN ? input->count / output.count : 0;
            return launch(room->stream, &plan, groups, &source, &(findings){output, output});
        }
        findings target;
        TRY(pass_totals(room, &plan, input, plan.arithmetic, &target.values));
        target.places = target.values;
        TRY(is_search ? pass_totals(room, &plan, input, INSTEP_INT64, &target.places) : INSTEP_OK);
        TRY(launch(room->stream, &plan, groups, &source, &target));
        source = target;
    }
}

instep_status reductions_reduce(instep_stream *stream, instep_reduction reduction, int32_t axis,
                                const operand *input, const operand *output)
{
    if (input->count == 0) {
        return elementwise_fill(stream, reduction == INSTEP_MEAN ? NAN : 0, output);
    }
    if (is_webgpu(stream)) {
        return reduce_on_webgpu(stream, reduction, false, axis, input, output);
    }
    workspace room = {.stream = stream};
    return workspace_finish(&room, run_passes(&room, reduction, false, axis, input, *output));
}

instep_status reductions_search(instep_stream *stream, instep_reduction extreme, int32_t axis,
                                const operand *input, const operand *indexes)
{
    if (input->count == 0) {
        return INSTEP_OK;
    }
    if (is_webgpu(stream)) {
        return reduce_on_webgpu(stream, extreme, true, axis, input, indexes);
    }
    workspace room = {.stream = stream};
    return workspace_finish(&room, run_passes(&room, extreme, true, axis, input, *indexes));
}

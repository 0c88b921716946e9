// Scans. Where one team cannot take a whole axis, each chunk needs the total of those before it. On
// CUDA the chunks of a row hand it on within the launch. Elsewhere the chunks are reduced and their
// totals scanned first, as OpenCL does not promise that a group which waits lets the others run.
#include "base/arithmetic.h"
#include "base/text.h"
#include "single/ops/reductions/host.h"
#include "single/ops/reductions/pass.h"
#include "single/ops/reductions/reductions.h"

enum {
    TURNS = 8,
    WIDTH = 8, // Narrow, so that a matrix of few columns still makes many groups.
    // Cutting the axis costs a second reading. With this many groups, or so few tiles, it is not
    // worth that.
    ENOUGH_GROUPS = 128,
    FEW_TILES = 4,
    GROUPS_IF_CUT = 2048,
    MOST_TILES = 64, // Of a chunk, whose carry is one chain of additions.
};

kernel_request scan_request(const pass *plan)
{
    kernel_request request = {
        .file = "ops/reductions/scan.cl",
        .entry = "scan",
        .threads = LINE_THREADS,
        .host = twins_in(plan->arithmetic)->scan,
    };
    const line_parameters *given = &plan->given;
    if (!plan->is_on_host) {
        FORMAT_TEXT(request.defines,
                    "OPERATION=%d CHAINED=%d NUMBER=%d TYPE=%d RESULT=%d PACK=%d ALONG=%d TURNS=%d",
                    given->operation, plan->is_chained, plan->arithmetic, given->input_type,
                    given->output_type, plan->pack, given->is_along, plan->turns);
    }
    return request;
}

// Gives the number of groups.
static int64_t arrange(const instep_stream *stream, pass *plan)
{
    const line_parameters *given = &plan->given;
    const int64_t size =
        larger(instep_dtype_size(given->input_type), instep_dtype_size(given->output_type));
    pass_choose_packs(plan, size, given->inner == 1 && given->length > TURNS);
    plan->turns = plan->is_on_host ? HOST_TURNS : TURNS;
    pass_choose_teams(plan, WIDTH, plan->turns);

    const int64_t tile = pass_step(plan) * plan->turns;
    const int64_t tiles = divide_up(given->length, tile);
    plan->is_chained = stream->info.backend == INSTEP_BACKEND_CUDA && given->is_along && tiles > 1;
    if (plan->is_chained || plan->is_on_host) {
        return pass_cut(plan, tile);
    }
    const int64_t groups = divide_up(plan->outer * given->column_packs, given->width);
    const bool is_busy = groups >= ENOUGH_GROUPS || tiles <= FEW_TILES;
    const int64_t chunks =
        larger(is_busy ? 1 : GROUPS_IF_CUT / groups, divide_up(tiles, MOST_TILES));
    return pass_cut(plan, divide_up(tiles, chunks) * tile);
}

// NOLINTNEXTLINE(misc-no-recursion): each level is at least 32 times shorter.
static instep_status run_scan(workspace *room, int operation, instep_scan_kind kind, int32_t axis,
                              operand input, operand output)
{
    pass plan;
    line_parameters *given = &plan.given;
    TRY(pass_begin(room, operation, axis, &input, output.dtype, &plan));
    TRY(workspace_make_dense(room, WRITTEN, 1, &output));
    const int64_t groups = arrange(room->stream, &plan);

    operand earlier = input;
    if (plan.is_chained) {
        TRY(chain_board(room, plan.outer, given->chunks, &earlier.memory));
    } else if (given->chunks > 1) {
        TRY(reduce_chunks(room, &plan, &input, &earlier));
        TRY(run_scan(room, operation, INSTEP_EXCLUSIVE, 1, earlier, earlier));
        given->has_earlier = true;
    }
    given->is_exclusive = kind == INSTEP_EXCLUSIVE;
    given->is_aligned = pass_is_aligned(&plan, &input, given->outer_stride, given->stride) &&
                        pass_is_aligned(&plan, &output, given->length * given->inner, given->inner);
    const instep_memory memories[] = {input.memory, output.memory, earlier.memory};
    const int64_t bytes = operand_bytes(&input) + operand_bytes(&output);
    const kernel_request request = scan_request(&plan);
    return launch_request(room->stream, &request, groups,
                          KERNEL_ARGUMENTS_MOVING(memories, *given, bytes));
}

instep_status reductions_scan(instep_stream *stream, instep_reduction reduction,
                              instep_scan_kind kind, int32_t axis, const operand *input,
                              const operand *output)
{
    if (input->count == 0) {
        return INSTEP_OK;
    }
    workspace room = {.stream = stream};
    return workspace_finish(&room, run_scan(&room, (int)reduction, kind, axis, *input, *output));
}

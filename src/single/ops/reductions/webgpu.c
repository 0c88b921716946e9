// Reductions and searches on WebGPU, by kernels/ops/reductions/reduce.wgsl.
#include "single/ops/webgpu.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "single/ops/reductions/reductions.h"

_Static_assert(INSTEP_SUM == 1 && INSTEP_MEAN == 2 && INSTEP_MIN == 3, "as in reduce.wgsl");

enum {
    MOST_TURNS = 32,   // Of a lane, which adds one by one.
    MOST_COLUMNS = 32, // That a group takes side by side.
};

typedef struct reduce_parameters {
    uint32_t teams;
    uint32_t lanes;
    uint32_t inner;
    uint32_t length; // Of this pass.
    uint32_t chunk_length;
    uint32_t chunks;
    uint32_t input_length;
} reduce_parameters;

static reduce_parameters describe_axis(const operand *input, int32_t axis)
{
    const uint32_t length = (uint32_t)(axis == INSTEP_ALL_AXES ? input->count : input->shape[axis]);
    reduce_parameters given = {.inner = 1, .length = length, .input_length = length};
    for (int dim = input->dims - 1; dim > axis; dim--) {
        given.inner *= (uint32_t)input->shape[dim];
    }
    return given;
}

static void plan_pass(int64_t lines, reduce_parameters *given)
{
    const int64_t columns = smaller(given->inner, MOST_COLUMNS);
    given->lanes = wgsl_lanes(given->length, WGSL_THREADS / columns);
    given->chunk_length = given->lanes * MOST_TURNS;
    given->chunks = (uint32_t)divide_up(given->length, given->chunk_length);
    given->teams = (uint32_t)lines * given->chunks;
}

static instep_status run_passes(workspace *room, const kernel_request *request, int32_t axis,
                                operand input, operand output)
{
    TRY(require_type(&input, WGSL_TYPES));
    TRY(require_type(&output, WGSL_TYPES | TAKES_INT64));
    TRY(wgsl_make_dense(room, READ, &input));
    TRY(wgsl_make_dense(room, WRITTEN, &output));
    instep_memory memories[WGSL_MEMORIES] = {input.memory, [WGSL_OUTPUT] = output.memory};
    reduce_parameters given = describe_axis(&input, axis);
    do {
        plan_pass(output.count, &given);
        const bool is_first = given.length == given.input_length;
        memories[1] = memories[WGSL_SECOND_OUTPUT];
        const int64_t found_bytes = given.teams * (int64_t)sizeof(int64_t);
        TRY(given.chunks > 1 ? workspace_memory(room, found_bytes, &memories[WGSL_SECOND_OUTPUT])
                             : INSTEP_OK);
        const int64_t bytes = is_first ? operand_bytes(&input) + operand_bytes(&output) : 0;
        TRY(launch_request(room->stream, request,
                           divide_up(given.teams, WGSL_THREADS / given.lanes),
                           KERNEL_ARGUMENTS_MOVING(memories, given, bytes)));
        given.length = given.chunks;
    } while (given.chunks > 1);
    return INSTEP_OK;
}

instep_status reduce_on_webgpu(instep_stream *stream, instep_reduction reduction, bool is_search,
                               int32_t axis, const operand *input, const operand *output)
{
    kernel_request request = {
        .file = "ops/reductions/reduce.wgsl", .entry = "reduce", .threads = WGSL_THREADS};
    FORMAT_TEXT(request.defines, "OPERATION=%d SEARCH=%d TYPE=%d RESULT=%d", reduction, is_search,
                input->dtype, output->dtype);
    workspace room = {.stream = stream};
    return workspace_finish(&room, run_passes(&room, &request, axis, *input, *output));
}

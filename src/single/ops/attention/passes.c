#include "single/ops/attention/passes.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "single/ops/attention/host.h"

enum {
    TILED_THREADS = 128,
    // Beyond this, the sums for both keys and values do not fit a GPU's registers.
    MOST_WIDTH_FOR_ONE_PASS = 64,
    // What the heads that are under way together may sweep over. It should stay in a GPU's cache.
    BUNDLE_BYTES = 16 * MIB,
};

// The choice must not hang on strides or alignment, or the bits would.
typedef enum engine { ENGINE_HOST, ENGINE_TILED } engine;

typedef struct variant {
    engine engine;
    int type;
    int width;
    int pass;
} variant;

static variant choose_variant(const operand *queries)
{
    const engine chosen = queries->device->backend->build ? ENGINE_TILED : ENGINE_HOST;
    return (variant){chosen, (int)queries->dtype, (int)operand_columns(queries), PASS_OUTPUT};
}

// The elements that are loaded at once.
static int pack_of(variant chosen)
{
    return chosen.engine == ENGINE_TILED && chosen.width % 4 == 0 ? 4 : 1;
}

static kernel_request request_of(variant chosen, int *own_rows)
{
    kernel_request request = {
        .file = "ops/attention/tiled.cl",
        .entry = chosen.pass == PASS_OUTPUT ? "attention" : "attention_backward",
        .threads = TILED_THREADS,
        .host = chosen.type == FP64 ? attention_in_fp64 : attention_in_fp32,
    };
    if (chosen.engine == ENGINE_HOST) {
        *own_rows = HOST_OWN_ROWS;
        return request;
    }
    *own_rows = chosen.type == FP64 || chosen.width > 128 ? 32 : 64;
    const int swept_rows = chosen.type == FP64 ? 32 : 64;
    FORMAT_TEXT(request.defines, "TYPE=%d WIDTH=%d PASS=%d OWN=%d SWEPT=%d PACK=%d", chosen.type,
                chosen.width, chosen.pass, *own_rows, swept_rows, pack_of(chosen));
    return request;
}

static instep_status launch_pass(instep_stream *stream, const attention_call *call, variant chosen,
                                 int pass, instep_memory notes)
{
    static const int roles[2][SWEEP_MEMORIES - 1] = {
        {QUERIES, OUTPUT_GRADIENT, KEYS, VALUES, QUERIES_GRADIENT, OUTPUT, QUERY_LOG_SUMS},
        {KEYS, VALUES, QUERIES, OUTPUT_GRADIENT, KEYS_GRADIENT, VALUES_GRADIENT, QUERY_LOG_SUMS},
    };
    const int *role = roles[(pass & OWNS_KEYS) != 0];
    const int64_t *own = call->tensors[role[OWN_PROBES]].shape;
    const int64_t *swept = call->tensors[role[SWEPT_PROBES]].shape;
    const int64_t *queries = call->tensors[QUERIES].shape;
    const int64_t *keys = call->tensors[KEYS].shape;
    const int64_t head_bytes = larger(2 * swept[2] * chosen.width * type_size(chosen.type), 1);
    sweep_parameters job = {
        .all_own_heads = own[0] * own[1],
        .bundle = chosen.engine == ENGINE_HOST ? 1 : divide_up(BUNDLE_BYTES, head_bytes),
        .heads = queries[1],
        .sharing = queries[1] / keys[1],
        .own_heads = own[1],
        .scale = call->scale,
        .own_rows = (i32)own[2],
        .swept_rows = (i32)swept[2],
        .reach = (i32)(call->is_causal ? keys[2] - queries[2] : keys[2]),
        .width = chosen.width,
        .type = chosen.type,
        .pass = chosen.pass = pass,
        .keeps_log_sums = call->tensors[QUERY_LOG_SUMS].count > 0,
    };
    instep_memory memories[SWEEP_MEMORIES] = {[NOTES] = notes};
    for (int i = 0; i < NOTES; i++) {
        memories[i] = call->tensors[role[i]].memory;
    }
    for (int i = 0; i < MATRICES; i++) {
        memcpy(job.strides[i], call->tensors[role[i]].strides, sizeof job.strides[i]);
    }
    int own_rows = 0;
    const kernel_request request = request_of(chosen, &own_rows);
    return launch_request(stream, &request, job.all_own_heads * divide_up(own[2], own_rows),
                          KERNEL_ARGUMENTS(memories, job));
}

static bool has_packed_rows(const operand *checked, int pack)
{
    bool has = checked->strides[3] == 1;
    for (int dim = 0; dim < 3; dim++) {
        has = has && checked->strides[dim] % pack == 0;
    }
    return has && operand_is_aligned(checked, smaller(pack * instep_dtype_size(checked->dtype), 16));
}

instep_status attention_run(workspace *room, attention_call *call)
{
    const variant chosen = choose_variant(&call->tensors[QUERIES]);
    for (int i = 0; i < ATTENTION_TENSORS; i++) {
        operand *tensor = &call->tensors[i];
        if (tensor->count > 0 && !(i == QUERY_LOG_SUMS ? operand_is_dense(tensor)
                                                       : has_packed_rows(tensor, pack_of(chosen)))) {
            TRY(workspace_stand_in(room, call->written >> i & 1 ? WRITTEN : READ, tensor->dtype,
                                   tensor));
        }
    }
    instep_memory notes = {0};
    if (call->written >> OUTPUT & 1) {
        return launch_pass(room->stream, call, chosen, PASS_OUTPUT, notes);
    }
    TRY(workspace_memory(room, 2 * call->tensors[QUERY_LOG_SUMS].memory.bytes, &notes));
    TRY(launch_pass(room->stream, call, chosen, PASS_QUERIES, notes));
    if (chosen.engine == ENGINE_HOST || chosen.width <= MOST_WIDTH_FOR_ONE_PASS) {
        return launch_pass(room->stream, call, chosen, PASS_KEYS | PASS_VALUES, notes);
    }
    TRY(launch_pass(room->stream, call, chosen, PASS_KEYS, notes));
    return launch_pass(room->stream, call, chosen, PASS_VALUES, notes);
}

void attention_visit_kernels(kernel_visitor *visit)
{
    static const variant variants[] = {
        {ENGINE_TILED, FP64, 3, PASS_OUTPUT},
        {ENGINE_TILED, FP64, 4, PASS_QUERIES},
    };
    for (int i = 0; i < COUNT_OF(variants); i++) {
        visit(request_of(variants[i], &(int){0}));
    }
}

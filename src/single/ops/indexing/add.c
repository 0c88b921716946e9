// Sums by index, in a fixed order: see kernels/ops/indexing/runs.h.
#include "base/arithmetic.h"
#include "base/text.h"
#include "single/ops/index_fault.h"
#include "single/ops/indexing/host_add.h"
#include "single/ops/indexing/indexing.h"
#include "single/ops/indexing/sort.h"

#include "ops/indexing/runs.h"

#include <inttypes.h>

typedef struct sum_plan {
    sum_parameters parameters;
    instep_memory entries;
    instep_memory terms;
    instep_memory runs;
    instep_memory chunks;
    instep_memory chunk_count;
    instep_memory chunk_sums;
} sum_plan;

static kernel_request runs_request(const char *entry, host_function *const *host,
                                   const index_layout *layout)
{
    return index_request("ops/indexing/runs.cl", entry, host, layout);
}

// Loads in flight take registers, and so leave room for fewer threads.
typedef struct depth {
    int in_flight;
    int resident_threads;
} depth;

static const depth for_chunks = {8, 1024};
static const depth for_long_runs = {4, 1024};
static const depth for_short_runs = {1, 2048};

static kernel_request add_request(const char *entry, host_function *const *host,
                                  const index_layout *layout, const depth *compiled)
{
    kernel_request request = index_request("ops/indexing/add.cl", entry, host, layout);
    if (compiled) {
        APPEND_TEXT(request.defines, " LIST=%d TABLE=%d PACK=%d IN_FLIGHT=%d RESIDENT=%d",
                    layout->types[IN_LIST], layout->types[IN_TABLE], (int)layout->pack,
                    compiled->in_flight, compiled->resident_threads);
    }
    return request;
}

static instep_status choose_parameters(const index_job *job, bool overwrites,
                                       sum_parameters *parameters)
{
    const index_layout layout = index_plan_layout(job);
    const int64_t items = layout.items.count;
    TRY(index_require_few_items(job, &layout));
    // A run costs a search if it is a key's, and a row of idle threads if it is an empty one.
    const bool is_by_key = overwrites || layout.keys <= items / 2;
    const int64_t repeats = index_most_repeats(job);
    *parameters = (sum_parameters){
        layout,
        .runs_are = is_by_key     ? RUNS_OF_KEYS
                    : repeats > 1 ? RUNS_OF_ENTRIES
                                  : SINGLE_ITEMS,
        .runs = is_by_key ? layout.keys : items,
        // A run that is only just not short has one, and none has more for its length.
        .most_chunks = repeats > SHORT_RUN ? items / (SHORT_RUN + 1) : 0,
        .item_bits = bits_of((uint64_t)items - 1),
        .overwrites = overwrites,
    };
    if (parameters->item_bits + bits_of((uint64_t)layout.keys) > 64) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "%s: %" PRId64 " indexes into %" PRId64
                    " places are too many: the two numbers must fit in 64 bits together",
                    job->list.operation, items, layout.keys);
    }
    return INSTEP_OK;
}

static instep_status borrow_arrays(workspace *room, sum_plan *plan)
{
    const sum_parameters *parameters = &plan->parameters;
    const index_layout *layout = &parameters->layout;
    const int64_t row_bytes =
        layout->columns.count * layout->pack * type_size(sum_type(layout->types[IN_LIST]));
    const struct {
        instep_memory *memory;
        int64_t bytes;
    } arrays[] = {
        {&plan->entries, layout->items.count * (int64_t)sizeof(u64)},
        {&plan->terms, layout->items.count * (int64_t)sizeof(u64)},
        {&plan->runs, parameters->runs * (int64_t)sizeof(run)},
        {&plan->chunks, parameters->most_chunks * (int64_t)sizeof(run)},
        {&plan->chunk_sums, parameters->most_chunks * row_bytes},
        {&plan->chunk_count, sizeof(u64)},
    };
    for (int i = 0; i < COUNT_OF(arrays); i++) {
        TRY(workspace_memory(room, larger(arrays[i].bytes, 1), arrays[i].memory));
    }
    return INSTEP_OK;
}

static instep_status find_runs(workspace *room, const index_job *job, sum_plan *plan)
{
    const sum_parameters *parameters = &plan->parameters;
    const index_layout *layout = &parameters->layout;
    const int64_t items = layout->items.count;
    instep_memory fault = {0};
    TRY(index_fault_memory(room->stream, &fault));

    const instep_memory listed[] = {job->indexes.memory, plan->entries, plan->chunk_count, fault};
    const kernel_request listing = runs_request("make_entries", make_entries_on_host, layout);
    TRY(launch_request(room->stream, &listing, divide_up(items, INDEX_THREADS),
                       KERNEL_ARGUMENTS(listed, *parameters)));
    const int key_bits = parameters->runs_are == SINGLE_ITEMS ? 0 : bits_of((uint64_t)layout->keys);
    TRY(sort_entries(room, items, parameters->item_bits, key_bits, &plan->entries, &plan->terms));

    const instep_memory planned[] = {plan->entries, plan->terms, plan->runs, plan->chunks,
                                     plan->chunk_count};
    const kernel_request planning = runs_request("plan_runs", plan_runs_on_host, layout);
    return launch_request(room->stream, &planning,
                          divide_up(larger(items, parameters->runs), INDEX_THREADS),
                          KERNEL_ARGUMENTS(planned, *parameters));
}

static instep_status add_runs(instep_stream *stream, const index_job *job, const sum_plan *plan)
{
    const sum_parameters *parameters = &plan->parameters;
    const index_layout *layout = &parameters->layout;
    const bool is_compiled = stream->backend->build;
    const int64_t each = is_compiled ? INDEX_THREADS : index_host_cells(layout);

    const instep_memory chunked[] = {job->list.memory, plan->terms, plan->chunks, plan->chunk_count,
                                     plan->chunk_sums};
    const kernel_request first =
        add_request("add_chunks", add_chunks_on_host, layout, is_compiled ? &for_chunks : NULL);
    const int64_t groups = divide_up(parameters->most_chunks * layout->columns.count, each);
    TRY(launch_request(stream, &first, is_compiled ? smaller(groups, MOST_CHUNK_GROUPS) : groups,
                       KERNEL_ARGUMENTS(chunked, *parameters)));

    const instep_memory whole[] = {job->list.memory, plan->terms, plan->runs, plan->chunk_sums,
                                   job->table.memory};
    const depth *for_runs =
        layout->items.count / parameters->runs < SHORT_RUN ? &for_short_runs : &for_long_runs;
    const kernel_request second =
        add_request("add_runs", add_runs_on_host, layout, is_compiled ? for_runs : NULL);
    return launch_request(stream, &second,
                          divide_up(parameters->runs * layout->columns.count, each),
                          KERNEL_ARGUMENTS(whole, *parameters));
}

instep_status index_add(workspace *room, const index_job *job, bool overwrites)
{
    sum_plan plan;
    TRY(choose_parameters(job, overwrites, &plan.parameters));
    TRY(borrow_arrays(room, &plan));
    TRY(find_runs(room, job, &plan));
    return add_runs(room->stream, job, &plan);
}

void index_add_visit_kernels(kernel_visitor *visit)
{
    const index_layout layout = {.items.dims = 2, .pack = 8, .types = {INT32, FP16, FP32}};
    visit(runs_request("plan_runs", plan_runs_on_host, &layout));
    visit(add_request("add_runs", add_runs_on_host, &layout, &for_long_runs));
}

// From the summed rows to new weights on every rank.
#include "collective/transport.h"
#include "shard/methods/sparse/row_store.h"

instep_memory table_array(const instep_optimizer *optimizer, const row_table *table, int array)
{
    const int32_t number = (int32_t)table->tensor;
    return device_flatten(optimizer->device,
                          array == ARRAY_WEIGHTS
                              ? optimizer->parameters[number]->weights
                              : fused_step_tensor(optimizer->update, number)->arrays[array]);
}

// Neighbouring tables that one launch can take: with the same arithmetic, and in the same buffers.
typedef struct table_run {
    int32_t first;
    int32_t end;
    instep_memory bases[ARRAY_COUNT];
} table_run;

// An array that is empty on this rank goes with any buffer.
static bool extend_run(const instep_optimizer *optimizer, const row_store *store, table_run *run)
{
    table_run longer = *run;
    const row_table *table = &store->layout[longer.end++];
    for (int array = ARRAY_WEIGHTS; array < ARRAY_COUNT; array++) {
        const instep_memory memory = table_array(optimizer, table, array);
        void **base = &longer.bases[array].handle;
        if (memory.bytes > 0 && *base && *base != memory.handle) {
            return false;
        }
        *base = memory.bytes > 0 ? memory.handle : *base;
    }
    *run = longer;
    return true;
}

// Moves on to the run after this one, which starts as zeros; false after the last.
static bool next_run(const instep_optimizer *optimizer, const row_store *store, table_run *run)
{
    *run = (table_run){.first = run->end, .end = run->end};
    const int32_t limit = run->first < store->first_fp64 ? store->first_fp64 : store->table_count;
    while (run->end < limit && extend_run(optimizer, store, run)) {
    }
    return run->first < run->end;
}

static instep_status update_owned(const instep_optimizer *optimizer, const row_store *store)
{
    const piece_launch launch = {.host_rule = (uintptr_t)store->rule};
    for (table_run run = {0}; next_run(optimizer, store, &run);) {
        const instep_memory memories[] = {
            store->sums,
            fused_step_tables(optimizer->update)->constants,
            run.bases[ARRAY_WEIGHTS],
            run.bases[ARRAY_REMAINDER],
            run.bases[ARRAY_STATE],
            run.bases[ARRAY_STATE + 1],
        };
        const sparse_kernel which =
            run.first < store->first_fp64 ? SPARSE_UPDATE_FP32 : SPARSE_UPDATE_FP64;
        TRY(launch_on_pieces(store, which, run.first, run.end, launch, memories,
                             COUNT_OF(memories)));
    }
    return INSTEP_OK;
}

static instep_status move_news(const instep_optimizer *optimizer, const row_store *store,
                               instep_memory news, bool takes_news)
{
    const piece_launch launch = {.takes_news = takes_news};
    for (table_run run = {0}; next_run(optimizer, store, &run);) {
        const instep_memory memories[] = {news, run.bases[ARRAY_WEIGHTS]};
        TRY(launch_on_pieces(store, SPARSE_NEWS, run.first, run.end, launch, memories,
                             COUNT_OF(memories)));
    }
    return INSTEP_OK;
}

instep_status rows_update(instep_optimizer *optimizer, void *self, int pass)
{
    (void)pass; // The rule has just one.
    const row_store *store = self;
    TRY(update_owned(optimizer, store));
    if (!plan_is_sharded(&optimizer->layout)) {
        return INSTEP_OK;
    }
    // See sparse/news.h.
    const instep_memory news =
        memory_part(store->values, 0, store->layout[store->table_count].news);
    TRY(device_fill(optimizer->device, 0, news));
    TRY(move_news(optimizer, store, news, false));
    TRY(transport_reduce(optimizer_group(optimizer), ALL_REDUCE, INSTEP_INT64, INSTEP_SUM, news,
                         news));
    return move_news(optimizer, store, news, true);
}

// From every rank's reports to one sum for each row, and its share of the global norm.
#include "collective/control.h"
#include "collective/transport.h"
#include "shard/methods/sparse/row_store.h"

static const row_census *census_of(const row_store *store, int rank)
{
    return (const void *)(store->censuses + rank * census_bytes(store));
}

// An all-gather takes as much from each rank, so all send as much as the one with the most.
typedef struct rank_share {
    int64_t entries;
    int64_t value_bytes;
} rank_share;

static rank_share largest_share(const row_store *store, int ranks)
{
    rank_share most = {0};
    for (int rank = 0; rank < ranks; rank++) {
        most.entries = larger(most.entries, census_of(store, rank)->entry_count);
        most.value_bytes = larger(most.value_bytes, census_of(store, rank)->value_bytes);
    }
    return most;
}

static void lay_out_tables(const instep_optimizer *optimizer, row_store *store)
{
    for (int32_t i = 0; i < store->table_count; i++) {
        row_table *table = &store->layout[i];
        table->entry_count = 0;
        for (int rank = 0; rank < optimizer->layout.ranks; rank++) {
            table->entry_count += census_of(store, rank)->table_entries[i];
        }
        lay_out_next(table);
        for (int array = 0; array < ARRAY_COUNT; array++) {
            table->arrays[array] = table_array(optimizer, table, array).offset;
        }
    }
}

static instep_status gather(instep_optimizer *optimizer, const row_store *store, rank_share share)
{
    const int64_t ranks = optimizer->layout.ranks;
    const int64_t mine = store->reported->entry_count;
    if (ranks == 1) {
        return INSTEP_OK;
    }
    TRY(device_fill(optimizer->device, UINT8_MAX,
                    entries_of(store->reported_entries, mine, share.entries - mine)));
    TRY(transport_all_gather(&optimizer->world->everyone,
                             entries_of(store->reported_entries, 0, share.entries),
                             entries_of(store->entries[0], 0, ranks * share.entries)));
    return transport_all_gather(&optimizer->world->everyone,
                                memory_part(store->reported_values, 0, share.value_bytes),
                                memory_part(store->values, 0, ranks * share.value_bytes));
}

static instep_status sort(row_store *store, int64_t count)
{
    int side = 0;
    for (entry_launch launch = {.count = count, .run = 1}; launch.run < count; launch.run *= 2) {
        const instep_memory memories[] = {store->entries[side], store->entries[1 - side]};
        TRY(kernel_launch(store->memory.device, store->kernels[SPARSE_MERGE],
                          divide_up(count, (int64_t)ENTRY_THREADS * MERGE_SPAN),
                          KERNEL_ARGUMENTS(memories, launch)));
        side = 1 - side;
    }
    store->sorted = store->entries[side];
    return INSTEP_OK;
}

static instep_status survey(const row_store *store, row_flight *flight)
{
    instep_device *device = store->memory.device;
    const entry_launch launch = {.count = store->layout[store->table_count].first_entry};
    const instep_memory memories[] = {store->tables, store->sorted};
    TRY(device_upload(device, flight->tables, store->tables));
    TRY(kernel_launch(device, store->kernels[SPARSE_SURVEY], divide_up(launch.count, ENTRY_THREADS),
                      KERNEL_ARGUMENTS(memories, launch)));
    TRY(device_download(device, store->tables, flight->tables));
    return device_record(device, &flight->landed);
}

instep_status launch_on_pieces(const row_store *store, sparse_kernel which, int32_t first,
                               int32_t end, piece_launch launch, const instep_memory *memories,
                               int count)
{
    enum { COMMON = 2 };
    instep_memory all[MAX_KERNEL_MEMORIES] = {store->tables, store->sorted};
    memcpy(all + COMMON, memories, count * sizeof *memories);
    launch.first_piece = store->layout[first].first_piece;
    launch.table_count = store->table_count;
    return kernel_launch(store->memory.device, store->kernels[which],
                         store->layout[end].first_piece - launch.first_piece,
                         &(kernel_arguments){all, COMMON + count, &launch, sizeof launch, 0});
}

static instep_status sum(const row_store *store, int64_t rank_bytes)
{
    int64_t most_repeats = 0;
    for (int32_t i = 0; i < store->table_count; i++) {
        most_repeats = larger(most_repeats, store->layout[i].entry_count);
    }
    const instep_memory memories[] = {store->sums, store->values};
    piece_launch launch = {.rank_bytes = rank_bytes, .spacing = 1};
    do {
        TRY(launch_on_pieces(store, SPARSE_SUM, 0, store->table_count, launch, memories,
                             COUNT_OF(memories)));
        launch.spacing *= SUM_TERMS;
    } while (launch.spacing < most_repeats);
    return INSTEP_OK;
}

static instep_status measure(const instep_optimizer *optimizer, const row_store *store)
{
    const instep_memory memories[] = {store->sums, fused_step_tables(optimizer->update)->tally};
    TRY(launch_on_pieces(store, SPARSE_MEASURE_FP32, 0, store->first_fp64, (piece_launch){0},
                         memories, COUNT_OF(memories)));
    return launch_on_pieces(store, SPARSE_MEASURE_FP64, store->first_fp64, store->table_count,
                            (piece_launch){0}, memories, COUNT_OF(memories));
}

void rows_drop(void *self)
{
    row_store *store = self;
    memset(store->reported, 0, (size_t)census_bytes(store));
}

instep_status rows_reduce(instep_optimizer *optimizer, void *self)
{
    row_store *store = self;
    instep_world *world = optimizer->world;
    TRY(control_all_gather(world, "an exchange of the numbers of rows", world->control,
                           census_bytes(store), store->reported, store->censuses));
    lay_out_tables(optimizer, store);
    row_flight *flight = NULL;
    TRY(flight_begin(optimizer, store, &flight));
    const rank_share share = largest_share(store, optimizer->layout.ranks);
    if (share.entries == 0) {
        return INSTEP_OK;
    }
    TRY(gather(optimizer, store, share));
    rows_drop(store);
    TRY(sort(store, share.entries * optimizer->layout.ranks));
    TRY(survey(store, flight));
    TRY(sum(store, share.value_bytes));
    return measure(optimizer, store);
}

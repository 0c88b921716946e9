// How an index out of range gets from the device to the caller, without a step waiting for it.
// Every rank sorts every rank's entries, so all find the same one, and return it from the same
// call.
#include "shard/methods/sparse/row_store.h"

#include <instep/sparse.h>

#include <inttypes.h>

instep_status flights_create(row_store *store)
{
    const int64_t bytes = store->tables.bytes * INSTEP_STEPS_IN_FLIGHT;
    TRY(device_pin(store->memory.device, bytes, &store->staging));
    memset(store->staging.data, 0, (size_t)bytes);
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        store->flights[i].tables = (void *)((char *)store->staging.data + i * store->tables.bytes);
    }
    return INSTEP_OK;
}

void flights_destroy(row_store *store)
{
    device_unpin(store->memory.device, store->staging);
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        device_forget(store->memory.device, store->flights[i].landed);
    }
}

static instep_status land(const instep_optimizer *optimizer, const row_store *store,
                          const row_flight *flight, failure *found)
{
    TRY(device_wait(optimizer->device, flight->landed));
    for (int32_t i = 0; i < store->table_count && found->status == INSTEP_OK; i++) {
        const row_table *table = &flight->tables[i];
        if (table->stray_count > 0) {
            failure_keep(found,
                         FAIL(INSTEP_ERROR_ARGUMENT,
                              "\"%s\" has %" PRId64 " rows, but in step %" PRId64 " rank %" PRId64
                              " reported the index %" PRId64 " (%" PRId64
                              " out of range in all, which the step left out)",
                              optimizer->parameters[table->tensor]->name, table->rows, flight->step,
                              table->stray_rank, table->stray_row, table->stray_count));
        }
    }
    return INSTEP_OK;
}

instep_status flight_begin(const instep_optimizer *optimizer, row_store *store, row_flight **flight)
{
    row_flight *oldest = &store->flights[store->flights_begun++ % INSTEP_STEPS_IN_FLIGHT];
    TRY(land(optimizer, store, oldest, &store->stray));
    memcpy(oldest->tables, store->layout, (size_t)store->tables.bytes);
    oldest->step = optimizer->step_number;
    *flight = oldest;
    return INSTEP_OK;
}

instep_status flights_find_stray(const instep_optimizer *optimizer, const row_store *store,
                                 failure *found)
{
    for (int i = 0; i < INSTEP_STEPS_IN_FLIGHT; i++) {
        const int64_t oldest_first = (store->flights_begun + i) % INSTEP_STEPS_IN_FLIGHT;
        TRY(land(optimizer, store, &store->flights[oldest_first], found));
    }
    return INSTEP_OK;
}

instep_status flights_raise_stray(void *self)
{
    row_store *store = self;
    const instep_status status = failure_raise(&store->stray);
    store->stray.status = INSTEP_OK;
    return status;
}

instep_status instep_optimizer_check_indexes(instep_optimizer *optimizer)
{
    TRY(optimizer_check_committed(optimizer));
    row_store *store = method_self(optimizer, &sparse_method);
    if (!store) {
        return INSTEP_OK;
    }
    TRY(flights_find_stray(optimizer, store, &store->stray));
    memset(store->staging.data, 0, (size_t)store->tables.bytes * INSTEP_STEPS_IN_FLIGHT);
    return flights_raise_stray(store);
}

#include "single/runtime/holdings.h"

#include "base/array.h"
#include "base/log.h"
#include "base/numa.h"

#include <stdlib.h>
#include <string.h>

instep_status holdings_allocate(holdings *held, purpose use, int64_t bytes, instep_memory *memory)
{
    TRY(RESERVE(held->items, held->capacity, held->count + 1));
    const bool padded = use == FOR_GRADIENTS || use == FOR_BUCKETS;
    TRY((held->is_passing ? device_borrow : device_allocate)(held->device, bytes, memory));
    held->items[held->count++] = (holding){.memory = *memory, .purpose = use};
    return padded ? device_zero_padded(held->device, *memory)
                  : device_fill(held->device, 0, *memory);
}

instep_status holdings_allocate_ranges(holdings *held, purpose use, instep_memory *ranges,
                                       int64_t count)
{
    const int64_t reach = held->device->root->largest_binding;
    for (int64_t first = 0, end = 0; first < count;) {
        int64_t bytes = 0;
        for (; end < count && (reach == 0 || bytes == 0 || bytes + ranges[end].bytes <= reach);
             end++) {
            bytes += ranges[end].bytes;
        }
        instep_memory all = {0};
        TRY(holdings_allocate(held, use, bytes, &all));
        for (int64_t offset = 0; first < end; offset += ranges[first++].bytes) {
            ranges[first] = memory_part(all, offset, ranges[first].bytes);
        }
    }
    return INSTEP_OK;
}

instep_status holdings_allocate_table(holdings *held, int64_t bytes, const void *data,
                                      instep_memory *memory)
{
    TRY(holdings_allocate(held, FOR_TABLES, bytes, memory));
    return device_write(held->device, data, *memory);
}

instep_status holdings_allocate_indexes(holdings *held, int64_t count,
                                        void (*write)(const void *context, uint32_t *indexes),
                                        const void *context, instep_memory *memory)
{
    uint32_t *indexes = NULL;
    TRY(holdings_allocate(held, FOR_TABLES, count * (int64_t)sizeof *indexes, memory));
    if (held->device->backend->only_counts) {
        return INSTEP_OK;
    }
    TRY(NEW_ARRAY(indexes, count));
    write(context, indexes);
    const instep_status status = device_write(held->device, indexes, *memory);
    free(indexes);
    return status;
}

instep_status holdings_pin(holdings *held, int64_t bytes, int numa_node, char **data)
{
    if (bytes == 0) {
        return INSTEP_OK;
    }
    TRY(RESERVE(held->items, held->capacity, held->count + 1));
    pinned_memory pinned;
    const bool is_real = !held->device->backend->only_counts;
    const bool is_steered = numa_prefer(numa_node);
    const instep_status status = device_pin(held->device, bytes, &pinned);
    if (status == INSTEP_OK && is_real) {
        // Some drivers leave it to the first write to place a page.
        memset(pinned.data, 0, (size_t)bytes);
    }
    if (is_steered) {
        numa_prefer_none();
    }
    TRY(status);
    held->items[held->count++] = (holding){{.bytes = bytes}, FOR_OFFLOADED_STATE, pinned};
    *data = pinned.data;
    const int percent = is_real ? numa_percent_elsewhere(pinned.data, bytes, numa_node) : 0;
    if (percent > 0) {
        log_line(LOG_WARN,
                 "about %d%% of an array of offloaded state is not on NUMA node %d, which is "
                 "nearest to %s; steps may be slower",
                 percent, numa_node, held->device->info.name);
    }
    return INSTEP_OK;
}

int64_t holdings_bytes(const holdings *held, purpose use)
{
    int64_t bytes = 0;
    for (int64_t i = 0; i < held->count; i++) {
        bytes += held->items[i].purpose == use ? held->items[i].memory.bytes : 0;
    }
    return bytes;
}

void holdings_trim(holdings *held, int64_t kept)
{
    while (held->count > kept) {
        const holding *last = &held->items[--held->count];
        device_release(held->device, last->memory);
        device_unpin(held->device, last->pinned);
    }
    if (kept == 0) {
        free(held->items);
        *held = (holdings){.device = held->device};
    }
}

#include "single/runtime/holdings.h"

#include "base/array.h"

#include <stdlib.h>

instep_status holdings_allocate(holdings *held, purpose use, int64_t bytes, instep_memory *memory)
{
    TRY(RESERVE(held->items, held->capacity, held->count + 1));
    const bool padded = use == FOR_GRADIENTS || use == FOR_BUCKETS;
    TRY((padded ? device_allocate_padded : device_allocate)(held->device, bytes, memory));
    held->items[held->count++] = (holding){*memory, use};
    return padded ? INSTEP_OK : device_fill(held->device, 0, *memory);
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
        device_release(held->device, held->items[--held->count].memory);
    }
    if (kept == 0) {
        free(held->items);
        *held = (holdings){.device = held->device};
    }
}

#include "single/ops/index_fault.h"

#include "base/array.h"

#include "ops/index_fault.h"

#include <instep/ops.h>

#include <inttypes.h>
#include <stdlib.h>

static const char attachment_key;

instep_status index_fault_memory(instep_device *device, instep_memory *memory)
{
    instep_memory *record = device_attached(device, &attachment_key);
    if (!record) {
        TRY(NEW_ARRAY(record, 1));
        TRY(device_attach(device, &attachment_key, record, free));
    }
    if (!record->handle) {
        TRY(device_allocate(device, sizeof(index_fault), record));
        TRY(device_fill(device, 0, *record));
    }
    *memory = *record;
    return INSTEP_OK;
}

instep_status instep_check_indexes(instep_device *device)
{
    TRY(device_check(device));
    instep_memory record = {0};
    index_fault fault = {0};
    TRY(index_fault_memory(device, &record));
    TRY(device_read(device, record, &fault));
    if (fault.count == 0) {
        return INSTEP_OK;
    }
    TRY(device_fill(device, 0, record));
    return FAIL(INSTEP_ERROR_ARGUMENT,
                "instep_cross_entropy: the label of row %" PRId64 " is %" PRId64
                ", outside 0 to %" PRId64 " (%" PRIu64 " out of range in all)",
                fault.position, fault.index, fault.limit - 1, fault.count);
}

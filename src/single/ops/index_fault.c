#include "single/ops/index_fault.h"

#include "base/array.h"

#include "ops/index_fault.h"

#include <instep/ops.h>

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

static const char attachment_key;

// Each goes on with a position.
static const char *const sources[] = {
    [FAULT_OF_CROSS_ENTROPY] = "instep_cross_entropy: the label of row",
    [FAULT_OF_MASKED_SELECT] = "instep_masked_select: `output` is too short: the place of element",
    [FAULT_OF_EMBEDDING] = "instep_embedding: index number",
    [FAULT_OF_EMBEDDING_BACKWARD] = "instep_embedding_backward: index number",
    [FAULT_OF_GATHER] = "instep_gather: index number",
    [FAULT_OF_SCATTER] = "instep_scatter: index number",
    [FAULT_OF_SCATTER_ADD] = "instep_scatter_add: index number",
    [FAULT_OF_SPARSE_ROW] = "in a sparse matrix, the row index of entry",
    [FAULT_OF_SPARSE_COLUMN] = "in a sparse matrix, the column index of entry",
};

// On a stream of its own, so that it is zero before any other can come to use it.
static instep_status make_record(instep_device *root, instep_memory *record)
{
    instep_stream *own = NULL;
    TRY(device_fork(root, &own));
    instep_status status = device_allocate(own, sizeof(index_fault), record);
    status = status == INSTEP_OK ? device_fill(own, 0, *record) : status;
    device_close_fork(own);
    return status;
}

static instep_status find_record(instep_device *root, instep_memory *memory)
{
    instep_memory *record = device_attached(root, &attachment_key);
    if (!record) {
        TRY(NEW_ARRAY(record, 1));
        TRY(device_attach(root, &attachment_key, record, free));
    }
    TRY(record->handle ? INSTEP_OK : make_record(root, record));
    *memory = *record;
    return INSTEP_OK;
}

// One for all of a device's streams, so that a fault outlasts the stream that met it.
instep_status index_fault_memory(instep_device *device, instep_memory *memory)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    const instep_status status = find_record(device->root, memory);
    pthread_mutex_unlock(&lock);
    return status;
}

static instep_status report(const index_fault *fault)
{
    switch (fault->source) {
    case FAULT_OF_SPARSE_OFFSET:
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "in a sparse matrix, offset %" PRId64 " is %" PRId64 ", but the offsets must "
                    "start at 0, never fall, and end at its %" PRId64 " entries",
                    fault->position, fault->index, fault->limit);
    case FAULT_OF_SPARSE_COUNT:
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "instep_sparse_from_dense: `dense` has %" PRId64 " elements that are not zero, "
                    "but `sparse` has %" PRId64 " entries",
                    fault->index, fault->limit);
    case FAULT_OF_STRUCTURE:
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "instep_structured_compress: `matrix` is not 2:4: in row %" PRId64 ", %" PRId64
                    " of the four elements from column %" PRId64 " on are not zero",
                    fault->position, fault->limit, fault->index);
    default:
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s %" PRId64 " is %" PRId64 ", outside 0 to %" PRId64 " (%" PRIu64
                    " out of range in all)",
                    sources[fault->source], fault->position, fault->index, fault->limit - 1,
                    fault->count);
    }
}

instep_status instep_check_indexes(instep_stream *stream)
{
    TRY(device_check_running(stream, __func__));
    instep_memory record = {0};
    index_fault fault = {0};
    TRY(index_fault_memory(stream, &record));
    TRY(device_read(stream, record, &fault));
    if (fault.count == 0) {
        return INSTEP_OK;
    }
    TRY(device_write(stream, &(index_fault){0}, record));
    return report(&fault);
}

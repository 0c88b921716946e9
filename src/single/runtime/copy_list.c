#include "single/runtime/copy_list.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "single/runtime/host_kernel.h"

#include "runtime/copy_list.h"

#include <stdlib.h>

typedef struct copy_launch {
    void *source_handle;
    void *target_handle;
    copy_parameters range;
    int64_t tiles;
} copy_launch;

FUNCTION void copy_tiles(const host_launch *launch, int64_t first, int64_t end)
{
    const copy_parameters range = *(const copy_parameters *)launch->parameters;
    for (int64_t tile = first; tile < end; tile++) {
        const copy_entry piece = find_tile(launch->memory[0], range, tile);
        memcpy(host_address(piece.target), host_address(piece.source), (size_t)piece.bytes);
    }
}

HOST_KERNEL(copy_on_host, copy_tiles);

kernel_request copy_list_request(void)
{
    return (kernel_request){
        .file = "runtime/copy_list.cl",
        .entry = "copy_list",
        .threads = COPY_THREADS,
        .host = copy_on_host,
    };
}

// Returns the number of entries.
static int64_t lay_out(const instep_device *device, const copy_pair *pairs, int64_t count,
                       copy_entry *entries, copy_list *list)
{
    int64_t used = 0;
    copy_launch *launch = NULL;
    for (int64_t i = 0; i < count; i++) {
        const instep_memory source = device_flatten(device, pairs[i].source);
        const instep_memory target = device_flatten(device, pairs[i].target);
        if (source.bytes == 0) {
            continue;
        }
        if (!launch || launch->source_handle != source.handle ||
            launch->target_handle != target.handle) {
            launch = &list->launches[list->launch_count++];
            *launch = (copy_launch){source.handle, target.handle, {used, used}, 0};
        }
        entries[used++] = (copy_entry){source.offset, target.offset, source.bytes, launch->tiles};
        launch->range.end_entry = used;
        launch->tiles += divide_up(source.bytes, COPY_TILE_BYTES);
    }
    return used;
}

instep_status copy_list_make(holdings *held, const copy_pair *pairs, int64_t count, copy_list *list)
{
    *list = (copy_list){0};
    const kernel_request request = copy_list_request();
    TRY(kernel_get(held->device, &request, &list->kernel));
    TRY(NEW_ARRAY(list->launches, count));
    copy_entry *entries = NULL;
    TRY(NEW_ARRAY(entries, count));
    const int64_t used = lay_out(held->device, pairs, count, entries, list);
    const instep_status status =
        holdings_allocate_table(held, used * (int64_t)sizeof *entries, entries, &list->entries);
    free(entries);
    return status;
}

instep_status copy_list_run(instep_device *device, const copy_list *list)
{
    for (int64_t i = 0; i < list->launch_count; i++) {
        const copy_launch *launch = &list->launches[i];
        const instep_memory memories[] = {
            list->entries, {.handle = launch->source_handle}, {.handle = launch->target_handle}};
        TRY(kernel_launch(device, list->kernel, launch->tiles,
                          KERNEL_ARGUMENTS(memories, launch->range)));
    }
    return INSTEP_OK;
}

void copy_list_free(copy_list *list)
{
    free(list->launches);
    *list = (copy_list){0};
}

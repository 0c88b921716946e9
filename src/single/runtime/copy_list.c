#include "single/runtime/copy_list.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "single/runtime/host_kernel.h"

#include "runtime/copy_list.h"

#include <stdlib.h>

typedef struct copy_launch {
    instep_memory source_base;
    instep_memory target_base;
    copy_parameters range;
    int64_t tiles;
    int64_t bytes;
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

// Where a kernel reaches only so far, bases are half of that apart and no entry is longer. So an
// entry is within reach of the last base before it.
static int64_t base_spacing(const instep_device *device)
{
    const instep_device *root = device->root;
    return root->largest_binding > 0
               ? root->largest_binding / 2 / root->binding_alignment * root->binding_alignment
               : INT64_MAX;
}

static instep_memory base_before(instep_memory memory, int64_t spacing)
{
    return (instep_memory){memory.handle, memory.offset - memory.offset % spacing, 0};
}

static bool same_base(instep_memory a, instep_memory b)
{
    return a.handle == b.handle && a.offset == b.offset;
}

// Adds the entry number `used`.
static void add_entry(copy_list *list, copy_entry *entries, int64_t used, copy_pair pair,
                      int64_t spacing)
{
    const instep_memory source_base = base_before(pair.source, spacing);
    const instep_memory target_base = base_before(pair.target, spacing);
    copy_launch *launch = &list->launches[larger(list->launch_count - 1, 0)];
    if (used == 0 || !same_base(launch->source_base, source_base) ||
        !same_base(launch->target_base, target_base)) {
        launch = &list->launches[list->launch_count++];
        *launch = (copy_launch){source_base, target_base, {used, used}, 0, 0};
    }
    entries[used] =
        (copy_entry){pair.source.offset - source_base.offset,
                     pair.target.offset - target_base.offset, pair.source.bytes, launch->tiles};
    launch->range.end_entry = used + 1;
    launch->bytes += pair.source.bytes;
    launch->tiles += divide_up(pair.source.bytes, COPY_TILE_BYTES);
}

static void lay_out(const instep_device *device, const copy_pair *pairs, int64_t count,
                    copy_entry *entries, copy_list *list)
{
    const int64_t spacing = base_spacing(device);
    int64_t used = 0;
    for (int64_t i = 0; i < count; i++) {
        const instep_memory source = device_flatten(device, pairs[i].source);
        const instep_memory target = device_flatten(device, pairs[i].target);
        for (int64_t done = 0; done < source.bytes; done += spacing) {
            const int64_t bytes = smaller(source.bytes - done, spacing);
            const copy_pair part = {.source = memory_part(source, done, bytes),
                                    .target = memory_part(target, done, bytes)};
            add_entry(list, entries, used++, part, spacing);
        }
    }
}

instep_status copy_list_make(holdings *held, const copy_pair *pairs, int64_t count, copy_list *list)
{
    *list = (copy_list){0};
    const kernel_request request = copy_list_request();
    TRY(kernel_get(held->device, &request, &list->kernel));
    int64_t needed = 0;
    for (int64_t i = 0; i < count; i++) {
        needed += divide_up(pairs[i].source.bytes, base_spacing(held->device));
    }
    TRY(NEW_ARRAY(list->launches, needed));
    copy_entry *entries = NULL;
    TRY(NEW_ARRAY(entries, needed));
    lay_out(held->device, pairs, count, entries, list);
    const instep_status status =
        holdings_allocate_table(held, needed * (int64_t)sizeof *entries, entries, &list->entries);
    free(entries);
    return status;
}

instep_status copy_list_run(instep_device *device, const copy_list *list)
{
    for (int64_t i = 0; i < list->launch_count; i++) {
        const copy_launch *launch = &list->launches[i];
        const instep_memory memories[] = {list->entries, launch->source_base, launch->target_base};
        TRY(kernel_launch(device, list->kernel, launch->tiles,
                          KERNEL_ARGUMENTS_MOVING(memories, launch->range, 2 * launch->bytes)));
    }
    return INSTEP_OK;
}

void copy_list_free(copy_list *list)
{
    free(list->launches);
    *list = (copy_list){0};
}

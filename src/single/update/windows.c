#include "single/update/windows.h"

#include "base/arithmetic.h"
#include "single/runtime/profiler/spans.h"
#include "single/update/traffic.h"

#include "update/formats.h"
#include "update/window.h"

// Neighbouring blocks, and for each array the addresses that they lie between. Those are equal
// while it needs none.
typedef struct window {
    u32 first_block;
    u32 end_block;
    int64_t low[ARRAY_COUNT];
    int64_t high[ARRAY_COUNT];
} window;

typedef struct window_queue {
    const work_list *list;
    const launch_range *range;
    int64_t reach;
    int32_t place; // In `order`, of a tensor that is not after the next block's.
} window_queue;

// The first block after the tensor's, or after the launch's.
static u32 end_within(const window_queue *queue, const segment *part)
{
    const int64_t end = part->first_block + divide_up(part->count, BLOCK_ELEMENTS);
    return (u32)smaller(end, queue->range->end);
}

// Adds the tensor's next blocks, up to `end_block`, if the window can reach them all.
static bool widen(const window_queue *queue, const segment *part, u32 end_block, window *grown)
{
    const launch_range *range = queue->range;
    // The address of a gradient that was not given may be of a buffer that has been freed.
    const bool is_absent = range->plan.reads & ARRAY_BIT(ARRAY_GRADIENT) && range->skips_absent &&
                           !queue->list->has_gradient[part->tensor];
    const int64_t first = block_start(part, grown->end_block);
    const int64_t end = smaller(block_start(part, end_block), part->count);
    window wider = *grown;
    for (int array = is_absent ? ARRAY_WEIGHTS : 0; array < ARRAY_COUNT; array++) {
        if (!((range->plan.reads | range->plan.writes) & ARRAY_BIT(array))) {
            continue;
        }
        const int format = format_in(range->plan.formats, array);
        const int64_t padded = array < ARRAY_REMAINDER ? end : state_padded_count(format, end);
        const int64_t low = part->arrays[array] + format_offset(format, first);
        const int64_t high = part->arrays[array] + format_offset(format, padded);
        const bool is_new = wider.low[array] == wider.high[array];
        wider.low[array] = is_new ? low : smaller(low, wider.low[array]);
        wider.high[array] = is_new ? high : larger(high, wider.high[array]);
        if (wider.high[array] - wider.low[array] > queue->reach) {
            return false;
        }
    }
    *grown = wider;
    grown->end_block = end_block;
    return true;
}

// As many whole tensors as it reaches; or else as many blocks of one as are sure to fit.
static window next_window(window_queue *queue, u32 first_block)
{
    window next = {.first_block = first_block, .end_block = first_block};
    const int64_t sure = larger(queue->reach / (BLOCK_ELEMENTS * (int64_t)sizeof(float)), 1);
    while (next.end_block < queue->range->end) {
        const segment *part = &queue->list->segments[queue->list->order[queue->place]];
        const u32 end = end_within(queue, part);
        if (end > next.end_block && !widen(queue, part, end, &next)) {
            if (next.end_block == first_block) {
                widen(queue, part, first_block + (u32)sure, &next);
            }
            break;
        }
        queue->place++;
    }
    return next;
}

static instep_status launch_range_of(instep_device *device, const work_list *list,
                                     const work_run *run, block_kernel code,
                                     kernel_arguments arguments)
{
    const launch_range *range = arguments.parameters;
    // That takes a look at each tensor.
    arguments.bytes = spans_are_watched(device) ? traffic_bytes(list, run, range) : 0;
    return kernel_launch(device, code.launched,
                         divide_up(range->end - range->first, code.group_blocks), &arguments);
}

static instep_status launch_window(instep_device *device, const work_list *list,
                                   const work_run *run, block_kernel code,
                                   const kernel_arguments *whole, const window *part)
{
    window_launch parameters = {.range = *(const launch_range *)whole->parameters};
    parameters.range.first = part->first_block;
    parameters.range.end = part->end_block;
    instep_memory memories[MAX_KERNEL_MEMORIES];
    memcpy(memories, whole->memories, whole->memory_count * sizeof *memories);
    for (int array = 0; code.first_array + array < whole->memory_count; array++) {
        instep_memory *base = &memories[code.first_array + array];
        const int64_t bytes = part->high[array] - part->low[array];
        *base = bytes > 0 ? memory_part(*base, part->low[array], bytes) : (instep_memory){0};
        parameters.origins[array] = (u32)part->low[array];
    }
    kernel_arguments arguments = *whole;
    arguments.memories = memories;
    arguments.parameters = &parameters;
    arguments.parameter_bytes = sizeof parameters;
    return launch_range_of(device, list, run, code, arguments);
}

instep_status launch_over_blocks(instep_device *device, const work_list *list, const work_run *run,
                                 block_kernel code, const kernel_arguments *arguments)
{
    window_queue queue = {list, arguments->parameters, device->root->largest_binding, run->first};
    if (queue.reach == 0) {
        return launch_range_of(device, list, run, code, *arguments);
    }
    for (u32 block = queue.range->first; block < queue.range->end;) {
        const window next = next_window(&queue, block);
        TRY(launch_window(device, list, run, code, arguments, &next));
        block = next.end_block;
    }
    return INSTEP_OK;
}

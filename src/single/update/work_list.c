#include "single/update/work_list.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include <stdlib.h>

#define NO_BATCH UINT32_MAX

static bool same_variant(const update_variant *a, const update_variant *b)
{
    return a->rule == b->rule && a->weight_type == b->weight_type &&
           a->gradient_type == b->gradient_type && a->held_states == b->held_states;
}

static instep_status build_batch(instep_device *device, const update_variant *variant, batch *built)
{
    built->variant = *variant;
    const kernel_request measure = measure_request(variant);
    const kernel_request advance = advance_request(variant);
    const kernel_request update = update_request(variant);
    TRY(kernel_get(device, &measure, &built->measure));
    TRY(kernel_get(device, &advance, &built->advance));
    return kernel_get(device, &update, &built->update);
}

static instep_status sort_into_batches(instep_device *device, work_list *list)
{
    int64_t capacity = 0;
    for (int32_t t = 0; t < list->tensor_count; t++) {
        const update_variant *variant = &list->tensors[t].variant;
        list->segments[t].batch = NO_BATCH;
        if (!variant->rule) {
            continue;
        }
        int32_t found = 0;
        while (found < list->batch_count && !same_variant(&list->batches[found].variant, variant)) {
            found++;
        }
        if (found == list->batch_count) {
            TRY(RESERVE(list->batches, capacity, found + 1));
            TRY(build_batch(device, variant, &list->batches[list->batch_count++]));
        }
        list->segments[t].batch = (u32)found;
    }
    return INSTEP_OK;
}

static int64_t blocks_in(const update_tensor *tensor)
{
    return divide_up(tensor->count, BLOCK_ELEMENTS);
}

static instep_status number_blocks(holdings *held, work_list *list)
{
    int64_t blocks = 0;
    for (int32_t b = 0; b < list->batch_count; b++) {
        for (int32_t t = 0; t < list->tensor_count; t++) {
            if (list->segments[t].batch == (u32)b && list->tensors[t].count > 0) {
                list->order[list->order_count++] = t;
                list->segments[t].first_block = (u32)blocks;
                blocks += blocks_in(&list->tensors[t]);
            }
        }
    }
    if (blocks > INT32_MAX) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "one rank can update at most 2^41 elements");
    }
    u32 *owners = NULL;
    TRY(NEW_ARRAY(owners, blocks));
    u32 *next = owners;
    for (int32_t i = 0; i < list->order_count; i++) {
        for (int64_t left = blocks_in(&list->tensors[list->order[i]]); left > 0; left--) {
            *next++ = (u32)list->order[i];
        }
    }
    const instep_status status =
        holdings_allocate_table(held, blocks * (int64_t)sizeof *owners, owners, &list->owners);
    free(owners);
    return status;
}

instep_status work_list_make(holdings *held, update_tensor *tensors, int32_t count, work_list *list)
{
    *list = (work_list){.tensors = tensors, .tensor_count = count};
    TRY(NEW_ARRAY(list->order, count));
    TRY(NEW_ARRAY(list->segments, count));
    TRY(NEW_ARRAY(list->runs, count));
    for (int32_t t = 0; t < count; t++) {
        list->segments[t].count = tensors[t].count;
        list->segments[t].group = tensors[t].group;
    }
    TRY(sort_into_batches(held->device, list));
    return number_blocks(held, list);
}

// Writes the tensor's addresses into its segment, and returns a run of that tensor alone.
static work_run locate(const instep_device *device, const update_tensor *tensor, segment *part)
{
    work_run run = {.range = {
                        .first = part->first_block,
                        .end = part->first_block + (u32)blocks_in(tensor),
                        .batch = part->batch,
                        .weight_type = tensor->variant.weight_type,
                        .gradient_type = tensor->variant.gradient_type,
                        .held_states = tensor->variant.held_states,
                    }};
    int64_t offsets[ARRAY_COUNT];
    for (int array = 0; array < ARRAY_COUNT; array++) {
        const instep_memory memory = device_flatten(device, tensor->arrays[array]);
        run.handles[array] = memory.handle;
        offsets[array] = memory.offset;
    }
    part->gradient = offsets[ARRAY_GRADIENT];
    part->weights = offsets[ARRAY_WEIGHTS];
    part->remainder = offsets[ARRAY_REMAINDER];
    memcpy(part->state, &offsets[ARRAY_STATE], sizeof part->state);
    return run;
}

void work_list_refresh(const instep_device *device, work_list *list)
{
    list->run_count = 0;
    work_run *last = NULL;
    for (int32_t i = 0; i < list->order_count; i++) {
        const int32_t t = list->order[i];
        const work_run run = locate(device, &list->tensors[t], &list->segments[t]);
        if (last && last->range.batch == run.range.batch &&
            memcmp(last->handles, run.handles, sizeof run.handles) == 0) {
            last->range.end = run.range.end;
        } else {
            last = &list->runs[list->run_count++];
            *last = run;
            last->first = i;
        }
        last->end = i + 1;
    }
}

void work_list_find_idle(work_list *list, const bool *has_gradient)
{
    for (work_run *run = list->runs; run < list->runs + list->run_count; run++) {
        run->is_idle = true;
        for (int32_t i = run->first; run->is_idle && i < run->end; i++) {
            run->is_idle = !has_gradient[list->order[i]];
        }
    }
}

void work_list_free(work_list *list)
{
    free(list->tensors);
    free(list->batches);
    free(list->order);
    free(list->segments);
    free(list->runs);
}

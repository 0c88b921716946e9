#include "single/update/work_list.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include <stdlib.h>

#define NO_BATCH UINT32_MAX

static instep_status build(instep_device *device, kernel_request request, const kernel **built)
{
    return kernel_get(device, &request, built);
}

static instep_status build_advance(holdings *held, batch *built)
{
    if (!held->device->backend->compiles_wgsl) {
        return build(held->device, advance_request(&built->variant), &built->advance);
    }
    program compiled;
    instep_status status = advance_program(built->variant.rule, &compiled);
    if (status == INSTEP_OK) {
        status =
            holdings_allocate_table(held, compiled.bytes, compiled.instructions, &built->program);
    }
    free(compiled.instructions);
    TRY(status);
    return build(held->device, calculating_advance_request(), &built->advance);
}

static instep_status build_batch(holdings *held, const update_variant *variant, batch *built)
{
    instep_device *device = held->device;
    *built = (batch){.variant = *variant};
    if (variant->formats[ARRAY_GRADIENT] != ABSENT) {
        TRY(build(device, measure_request(variant), &built->measure));
    }
    for (int pass = 0; pass < PASS_COUNT; pass++) {
        built->plans[pass] = variant_plan(variant, pass);
        if (!plan_is_empty(&built->plans[pass])) {
            TRY(update_kernel_get(device, variant, pass, &built->updates[pass]));
        }
    }
    return build_advance(held, built);
}

static bool takes_norms(const batch *members)
{
    bool found = false;
    for (int pass = 0; pass < MAX_PASSES; pass++) {
        found |= members->plans[pass].norms > 0;
    }
    return found;
}

static instep_status sort_into_batches(holdings *held, work_list *list)
{
    int64_t capacity = 0;
    for (int32_t t = 0; t < list->tensor_count; t++) {
        const update_variant *variant = &list->tensors[t].variant;
        list->segments[t].tensor = (u32)t;
        list->segments[t].batch = NO_BATCH;
        if (!variant->rule) {
            continue;
        }
        int32_t found = 0;
        while (found < list->batch_count &&
               !variant_equals(&list->batches[found].variant, variant)) {
            found++;
        }
        if (found == list->batch_count) {
            TRY(RESERVE(list->batches, capacity, found + 1));
            TRY(build_batch(held, variant, &list->batches[list->batch_count++]));
        }
        list->segments[t].batch = (u32)found;
        list->segments[t].norm_slot = takes_norms(&list->batches[found]) ? list->norm_slots++ : 0;
    }
    return INSTEP_OK;
}

static int64_t blocks_in(const update_tensor *tensor)
{
    return divide_up(tensor->facts.count, BLOCK_ELEMENTS);
}

static void write_owners(const void *context, u32 *owners)
{
    const work_list *list = context;
    for (int32_t i = 0; i < list->order_count; i++) {
        for (int64_t left = blocks_in(&list->tensors[list->order[i]]); left > 0; left--) {
            *owners++ = (u32)list->order[i];
        }
    }
}

static instep_status number_blocks(holdings *held, work_list *list)
{
    int64_t blocks = 0;
    for (int32_t b = 0; b < list->batch_count; b++) {
        for (int32_t t = 0; t < list->tensor_count; t++) {
            if (list->segments[t].batch == (u32)b && list->segments[t].count > 0) {
                list->order[list->order_count++] = t;
                list->segments[t].first_block = (u32)blocks;
                blocks += blocks_in(&list->tensors[t]);
            }
        }
    }
    if (blocks > INT32_MAX) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "one rank can update at most 2^41 elements");
    }
    return holdings_allocate_indexes(held, blocks, write_owners, list, &list->owners);
}

instep_status work_list_make(holdings *held, update_tensor *tensors, int32_t count, work_list *list)
{
    *list = (work_list){.tensors = tensors, .tensor_count = count};
    TRY(NEW_ARRAY(list->order, count));
    TRY(NEW_ARRAY(list->segments, count));
    TRY(NEW_ARRAY(list->runs, count));
    for (int32_t t = 0; t < count; t++) {
        list->segments[t] = tensors[t].facts;
    }
    TRY(sort_into_batches(held, list));
    TRY(number_blocks(held, list));
    work_list_refresh(held->device, list);
    return INSTEP_OK;
}

// Writes the tensor's addresses into its segment, and returns a run of that tensor alone.
static work_run locate(const instep_device *device, const update_tensor *tensor, segment *part)
{
    work_run run = {.batch = (int32_t)part->batch,
                    .first_block = part->first_block,
                    .end_block = part->first_block + (u32)blocks_in(tensor)};
    for (int array = 0; array < ARRAY_COUNT; array++) {
        const instep_memory memory = device_flatten(device, tensor->arrays[array]);
        run.handles[array] = memory.handle;
        part->arrays[array] = memory.offset;
    }
    return run;
}

void work_list_refresh(const instep_device *device, work_list *list)
{
    list->run_count = 0;
    work_run *last = NULL;
    for (int32_t i = 0; i < list->order_count; i++) {
        const int32_t t = list->order[i];
        const work_run run = locate(device, &list->tensors[t], &list->segments[t]);
        if (last && last->batch == run.batch &&
            memcmp(last->handles, run.handles, sizeof run.handles) == 0) {
            last->end_block = run.end_block;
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
    list->has_gradient = has_gradient;
    for (work_run *run = list->runs; run < list->runs + list->run_count; run++) {
        run->is_idle = true;
        for (int32_t i = run->first; run->is_idle && i < run->end; i++) {
            run->is_idle = !has_gradient[list->order[i]];
        }
    }
}

// The first place in the run whose tensor is not before `tensor`. A batch's are in rising order.
static int32_t place_of(const work_list *list, const work_run *run, int32_t tensor)
{
    int32_t low = run->first;
    for (int32_t high = run->end; low < high;) {
        const int32_t middle = low + (high - low) / 2;
        if (list->order[middle] < tensor) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static u32 block_at(const work_list *list, const work_run *run, int32_t place)
{
    return place < run->end ? list->segments[list->order[place]].first_block : run->end_block;
}

work_run work_run_within(const work_list *list, const work_run *run, int32_t first, int32_t end)
{
    work_run part = *run;
    part.first = place_of(list, run, first);
    part.end = place_of(list, run, end);
    part.first_block = block_at(list, run, part.first);
    part.end_block = block_at(list, run, part.end);
    return part;
}

void work_list_free(work_list *list)
{
    free(list->tensors);
    free(list->batches);
    free(list->order);
    free(list->segments);
    free(list->runs);
}

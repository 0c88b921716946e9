// The calls that look inside an optimizer.
#include "base/sized.h"
#include "base/text.h"
#include "collective/control.h"
#include "shard/methods/methods.h"
#include "shard/schedules.h"

#include <instep/health.h>

#include <inttypes.h>

instep_status instep_optimizer_get_statistics(instep_optimizer *optimizer,
                                              instep_step_statistics *statistics)
{
    TRY(optimizer_check_committed(optimizer));
    verdict last;
    TRY(fused_step_read_verdict(optimizer->update, &last));
    loss_scaler scaler;
    TRY(device_read(optimizer->device, optimizer->scaler, &scaler));
    const instep_step_statistics result = {
        .steps = last.steps,
        .skipped_steps = last.skipped_steps,
        .skips_in_a_row = last.skips_in_a_row,
        .mismatched_steps = last.mismatched_steps,
        .gradient_norm = last.gradient_norm,
        .clip_factor = last.clip_factor,
        .loss_scale = scaler.scale,
    };
    return SIZED_WRITE(instep_step_statistics, &result, statistics);
}

instep_status instep_optimizer_get_last_skip(instep_optimizer *optimizer, instep_skip *skip)
{
    TRY(optimizer_check_committed(optimizer));
    verdict last;
    TRY(fused_step_read_verdict(optimizer->update, &last));
    const int64_t number = last.last_skip > 0 ? last.first_not_finite : NO_TENSOR;
    const instep_skip result = {
        .step = last.last_skip,
        .parameter = number,
        .name = number == NO_TENSOR ? NULL : optimizer->parameters[number]->name,
    };
    return SIZED_WRITE(instep_skip, &result, skip);
}

static int64_t bytes_for(const instep_optimizer *optimizer, purpose use)
{
    return holdings_bytes(&optimizer->memory, use) + methods_bytes(optimizer, use) +
           fused_step_bytes(optimizer->update, use) + holdings_bytes(&optimizer->pool.memory, use) +
           holdings_bytes(&optimizer->sam_stash.memory, use) +
           holdings_bytes(&optimizer->average_stash.memory, use);
}

instep_status instep_optimizer_get_footprint(const instep_optimizer *optimizer,
                                             instep_footprint *footprint)
{
    TRY(optimizer_check_committed(optimizer));
    instep_footprint result = {
        .state = bytes_for(optimizer, FOR_STATE),
        .weights = bytes_for(optimizer, FOR_WEIGHTS),
        .gradients = bytes_for(optimizer, FOR_GRADIENTS),
        .bucket_space = bytes_for(optimizer, FOR_BUCKETS),
        .tables = bytes_for(optimizer, FOR_TABLES) + schedules_table_bytes(optimizer),
        .scratch = bytes_for(optimizer, FOR_SCRATCH),
        .unsharded_state = methods_unsharded_state(optimizer),
        .offloaded_state = bytes_for(optimizer, FOR_OFFLOADED_STATE),
    };
    for (int32_t i = 0; i < optimizer->bucket_count; i++) {
        result.bucket_space += optimizer->buckets[i].spill.bytes;
    }
    result.total = result.state + result.weights + result.gradients + result.bucket_space +
                   result.tables + result.scratch;
    for (int32_t i = 0; i < optimizer->parameter_count; i++) {
        result.unsharded_state += state_bytes(&fused_step_tensor(optimizer->update, i)->variant,
                                              optimizer->parameters[i]->count);
    }
    return SIZED_WRITE(instep_footprint, &result, footprint);
}

instep_status instep_optimizer_get_layout(const instep_optimizer *optimizer, instep_layout *layout)
{
    TRY(optimizer_check_committed(optimizer));
    const instep_layout result = {
        .shard_ranks = optimizer->layout.shards,
        .shard = optimizer->shard,
        .buckets = optimizer->bucket_count,
        .overlap = optimizer->overlap,
    };
    return SIZED_WRITE(instep_layout, &result, layout);
}

instep_status instep_optimizer_get_step_count(instep_optimizer *optimizer, int32_t number,
                                              int64_t *steps)
{
    parameter *owner = NULL;
    TRY(parameter_find(optimizer, number, &owner));
    REFUSE_NULL(steps);
    progress found;
    TRY(fused_step_read_progress(optimizer->update, number, &found));
    *steps = found.steps;
    return INSTEP_OK;
}

// ---- State

typedef struct state_request {
    int32_t number;
    const char *name;
    instep_dtype dtype;
    int64_t count;
    char *values;
} state_request;

// `is_whole` says whether this rank has all of it, or only its segment.
static instep_status find_state(const instep_optimizer *optimizer, const parameter *owner,
                                const char *name, stored_array *found, bool *is_whole)
{
    const update_tensor *tensor = fused_step_tensor(optimizer->update, owner->number);
    const update_rule *rule = tensor->variant.rule;
    *is_whole = !plan_is_sliced(&optimizer->layout, &owner->kind);
    char known[STATE_NAMES_BYTES] = "master";
    if (is_word(name, known)) {
        *found = state_array(tensor, ARRAY_WEIGHTS);
        return optimizer_check_own_weights(optimizer, "read the masters");
    }
    for (int array = ARRAY_SLOW; array < ARRAY_COUNT; array++) {
        if (tensor->variant.formats[array] == ABSENT) {
            continue;
        }
        if (is_word(name, array_name(rule, array))) {
            *found = state_array(tensor, array);
            return INSTEP_OK;
        }
        APPEND_TO_LIST(known, array_name(rule, array));
    }
    const method *does = rule ? method_for(rule) : NULL;
    method_array own;
    for (int i = 0;
         does && does->array_at && does->array_at(method_self(optimizer, does), owner, i, &own);
         i++) {
        if (is_word(name, own.name)) {
            *found = (stored_array){own.memory, own.dtype,
                                    .count = own.memory.bytes / instep_dtype_size(own.dtype)};
            *is_whole |= does->has_whole_arrays;
            return INSTEP_OK;
        }
        APPEND_TO_LIST(known, own.name);
    }
    return FAIL(INSTEP_ERROR_ARGUMENT, "\"%s\" has no state \"%s\"; it has %s", owner->name, name,
                known);
}

static instep_status read_own_part(instep_optimizer *optimizer, const state_request *asked,
                                   bool *is_whole)
{
    parameter *owner = NULL;
    TRY(parameter_find(optimizer, asked->number, &owner));
    if (!asked->name || (!asked->values && asked->count > 0)) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "`%s` is null", asked->name ? "values" : "name");
    }
    if (asked->dtype != INSTEP_FP32 && asked->dtype != INSTEP_FP64) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "state is read as fp32 or fp64, not as %s",
                    instep_dtype_name(asked->dtype));
    }
    stored_array stored = {0};
    TRY(find_state(optimizer, owner, asked->name, &stored, is_whole));
    const int64_t count = *is_whole ? stored.count : owner->count;
    if (asked->count != count) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s of \"%s\" has %" PRId64 " elements, not %" PRId64,
                    asked->name, owner->name, count, asked->count);
    }
    if (stored.count == 0) {
        return INSTEP_OK;
    }
    const int64_t begin = *is_whole ? 0 : parameter_owned(optimizer, owner, optimizer->shard).begin;
    return stored_read(optimizer->device, &stored, asked->dtype,
                       asked->values + begin * instep_dtype_size(asked->dtype));
}

instep_status instep_optimizer_read_state(instep_optimizer *optimizer, int32_t number,
                                          const char *name, instep_dtype dtype, int64_t count,
                                          void *values)
{
    TRY(optimizer_check(optimizer));
    instep_world *world = optimizer->world;
    const state_request asked = {number, name, dtype_or(dtype, INSTEP_FP32), count, values};
    bool is_whole = false;
    TRY(control_agree(world, read_own_part(optimizer, &asked, &is_whole)));
    const int64_t size = instep_dtype_size(asked.dtype);
    for (int shard = 0; !is_whole && count > 0 && shard < optimizer->layout.shards; shard++) {
        const plan_segment part = parameter_owned(optimizer, optimizer->parameters[number], shard);
        TRY(control_broadcast(world, "a read of state", channel_holder(optimizer->channel, shard),
                              part.count * size, asked.values + part.begin * size));
    }
    return INSTEP_OK;
}

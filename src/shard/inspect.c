// The calls that look inside an optimizer.
#include "base/sized.h"
#include "base/text.h"
#include "collective/control.h"
#include "shard/engine.h"

#include <inttypes.h>

instep_status instep_optimizer_get_statistics(instep_optimizer *optimizer,
                                              instep_step_statistics *statistics)
{
    TRY(optimizer_check_committed(optimizer));
    verdict last;
    TRY(fused_step_read_verdict(optimizer->update, &last));
    const instep_step_statistics result = {
        .steps = last.steps,
        .skipped_steps = last.skipped_steps,
        .skips_in_a_row = last.skips_in_a_row,
        .mismatched_steps = last.mismatched_steps,
        .gradient_norm = last.gradient_norm,
        .clip_factor = last.clip_factor,
    };
    return SIZED_WRITE(instep_step_statistics, &result, statistics);
}

instep_status instep_optimizer_get_footprint(const instep_optimizer *optimizer,
                                             instep_footprint *footprint)
{
    TRY(optimizer_check_committed(optimizer));
    const holdings *held = &optimizer->memory;
    instep_footprint result = {
        .state = holdings_bytes(held, FOR_MOMENTS) + holdings_bytes(held, FOR_REMAINDERS),
        .weights = holdings_bytes(held, FOR_WEIGHTS),
        .gradients = holdings_bytes(held, FOR_GRADIENTS),
        .bucket_space = holdings_bytes(held, FOR_BUCKETS),
        .tables = holdings_bytes(held, FOR_TABLES) + fused_step_table_bytes(optimizer->update),
    };
    for (int32_t i = 0; i < optimizer->bucket_count; i++) {
        result.bucket_space += optimizer->buckets[i].spill.bytes;
    }
    result.total =
        result.state + result.weights + result.gradients + result.bucket_space + result.tables;
    for (int32_t i = 0; i < optimizer->parameter_count; i++) {
        result.unsharded_state += state_bytes(&fused_step_tensor(optimizer->update, i)->variant,
                                              optimizer->parameters[i]->count);
    }
    return SIZED_WRITE(instep_footprint, &result, footprint);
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

// ARRAY_WEIGHTS stands for the masters.
static instep_status find_array(const parameter *owner, const update_variant *variant,
                                const char *name, int *array)
{
    char held[256] = "master";
    *array = is_word(name, held) ? ARRAY_WEIGHTS : -1;
    for (int state = 0; variant->rule && state < variant->rule->state_count; state++) {
        if (variant->held_states >> state & 1) {
            APPEND_TO_LIST(held, variant->rule->states[state]);
            *array = is_word(name, variant->rule->states[state]) ? ARRAY_STATE + state : *array;
        }
    }
    return *array >= 0 ? INSTEP_OK
                       : FAIL(INSTEP_ERROR_ARGUMENT, "\"%s\" has no state \"%s\"; it has %s",
                              owner->name, name, held);
}

static instep_status read_own_segment(instep_optimizer *optimizer, int32_t number, const char *name,
                                      int64_t count, float *values)
{
    parameter *owner = NULL;
    TRY(parameter_find(optimizer, number, &owner));
    REFUSE_NULL(name);
    const update_tensor *tensor = fused_step_tensor(optimizer->update, number);
    int array = 0;
    TRY(find_array(owner, &tensor->variant, name, &array));
    if (count != owner->count) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "\"%s\" has %" PRId64 " elements, not %" PRId64,
                    owner->name, owner->count, count);
    }
    if (count == 0) {
        return INSTEP_OK;
    }
    REFUSE_NULL(values);
    float *own = values + parameter_owned(optimizer, owner, optimizer->world->info.rank).begin;
    if (array == ARRAY_WEIGHTS) {
        return state_read_masters(optimizer->device, tensor, own);
    }
    return device_read(optimizer->device,
                       elements_of(tensor->arrays[array], INSTEP_FP32, 0, tensor->count), own);
}

instep_status instep_optimizer_read_state(instep_optimizer *optimizer, int32_t number,
                                          const char *name, int64_t count, float *values)
{
    TRY(optimizer_check(optimizer));
    instep_world *world = optimizer->world;
    TRY(control_agree(world, read_own_segment(optimizer, number, name, count, values)));
    const parameter *owner = optimizer->parameters[number];
    if (!plan_is_sharded(&optimizer->layout) || owner->kind.frozen || count == 0) {
        return INSTEP_OK;
    }
    for (int rank = 0; rank < world->info.ranks; rank++) {
        const plan_segment part = parameter_owned(optimizer, owner, rank);
        TRY(control_broadcast(world, "a read of state", rank, part.count * (int64_t)sizeof *values,
                              values + part.begin));
    }
    return INSTEP_OK;
}

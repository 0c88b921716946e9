// Keeping every rank's weights the same.
#include "base/array.h"
#include "collective/transport.h"
#include "shard/engine.h"

#include <stdlib.h>

static bool is_gathered(const instep_optimizer *optimizer, const bucket *owner)
{
    return plan_is_sharded(&optimizer->layout) && has_dense_gradient(&owner->plan.kind);
}

// With `packs`, from this rank's segments into the inbox; else from the inbox to the whole tensors.
static instep_status make_copies(instep_optimizer *optimizer, const bucket *owner, bool packs,
                                 copy_list *list)
{
    const instep_dtype type = owner->plan.kind.weight_type;
    copy_pair *pairs = NULL;
    TRY(NEW_ARRAY(pairs, owner->plan.tensor_count));
    copy_pair *pair = pairs;
    for (const parameter *member = owner->first; member; member = member->next_in_bucket) {
        const plan_segment part =
            packs ? parameter_owned(optimizer, member, optimizer->world->info.rank)
                  : (plan_segment){0, member->count};
        const instep_memory outside = elements_of(member->weights, type, part.begin, part.count);
        const instep_memory inside =
            elements_of(owner->home, type, member->offset + part.begin, part.count);
        *pair++ = packs ? (copy_pair){outside, inside} : (copy_pair){inside, outside};
    }
    const instep_status status =
        copy_list_make(&optimizer->memory, pairs, owner->plan.tensor_count, list);
    free(pairs);
    return status;
}

instep_status weights_set_up(instep_optimizer *optimizer, bucket *owner)
{
    const tensor_kind *kind = &owner->plan.kind;
    if (kind->caller_weights && is_gathered(optimizer, owner)) {
        TRY(make_copies(optimizer, owner, true, &owner->pack));
        return make_copies(optimizer, owner, false, &owner->unpack);
    }
    for (parameter *member = owner->first; member && !kind->caller_weights;
         member = member->next_in_bucket) {
        member->weights =
            elements_of(owner->weights, kind->weight_type, member->offset, member->count);
        if (member->initial) {
            TRY(device_write(optimizer->device, member->initial, member->weights));
        }
    }
    return INSTEP_OK;
}

instep_status weights_broadcast(instep_optimizer *optimizer, int32_t first)
{
    for (int32_t i = first; i < optimizer->bucket_count && optimizer->layout.ranks > 1; i++) {
        const bucket *owner = &optimizer->buckets[i];
        if (!owner->plan.kind.caller_weights) {
            TRY(transport_broadcast(optimizer->world, 0, owner->weights));
            continue;
        }
        for (const parameter *member = owner->first; member; member = member->next_in_bucket) {
            TRY(transport_broadcast(optimizer->world, 0, member->weights));
        }
    }
    return INSTEP_OK;
}

// A sparse table's method spreads the rows that it updates. Only Lookahead and a swap of the
// average change the others.
static bool has_changed_throughout(const instep_optimizer *optimizer, const parameter *table)
{
    const bool swaps = optimizer->stand_in == STAND_IN_AVERAGE;
    return optimizer->groups[table->group].held & ARRAY_BIT(swaps ? ARRAY_AVERAGE : ARRAY_SLOW);
}

// In place, as there is no inbox to gather the caller's weights in.
static instep_status broadcast_segments(const instep_optimizer *optimizer, const parameter *table)
{
    for (int rank = 0; rank < optimizer->layout.ranks; rank++) {
        const plan_segment part = parameter_owned(optimizer, table, rank);
        TRY(transport_broadcast(
            optimizer->world, rank,
            elements_of(table->weights, table->kind.weight_type, part.begin, part.count)));
    }
    return INSTEP_OK;
}

static instep_status gather_tables(const instep_optimizer *optimizer, const bucket *owner)
{
    for (const parameter *table = owner->first; table; table = table->next_in_bucket) {
        if (has_changed_throughout(optimizer, table)) {
            TRY(broadcast_segments(optimizer, table));
        }
    }
    return INSTEP_OK;
}

instep_status weights_gather(instep_optimizer *optimizer)
{
    // First to last, as the next forward pass needs them.
    for (int32_t i = 0; i < optimizer->bucket_count; i++) {
        const bucket *owner = &optimizer->buckets[i];
        if (owner->plan.kind.sparse && plan_is_sharded(&optimizer->layout)) {
            TRY(gather_tables(optimizer, owner));
        }
        if (!is_gathered(optimizer, owner)) {
            continue;
        }
        const tensor_kind *kind = &owner->plan.kind;
        const instep_memory whole = elements_of(kind->caller_weights ? owner->home : owner->weights,
                                                kind->weight_type, 0, owner->plan.elements);
        // The lists are empty for the library's weights, which are gathered where they are.
        TRY(copy_list_run(optimizer->device, &owner->pack));
        TRY(transport_all_gather(optimizer->world, own_part(optimizer->world, whole), whole));
        TRY(copy_list_run(optimizer->device, &owner->unpack));
    }
    return INSTEP_OK;
}

instep_status instep_optimizer_view_weights(const instep_optimizer *optimizer, int32_t number,
                                            instep_tensor *view)
{
    parameter *owner = NULL;
    TRY(parameter_find(optimizer, number, &owner));
    REFUSE_NULL(view);
    *view = parameter_view(owner, owner->kind.weight_type, owner->weights);
    return INSTEP_OK;
}

instep_status instep_optimizer_weights_changed(instep_optimizer *optimizer)
{
    TRY(optimizer_check_committed(optimizer));
    TRY(optimizer_check_own_weights(optimizer, "take changed weights"));
    TRY(TOGETHER(optimizer, weights_broadcast(optimizer, 0)));
    TRY(holdings_zero(&optimizer->memory, FOR_REMAINDERS));
    fused_step_new_epoch(optimizer->update);
    return fused_step_run_alone(optimizer->update, PASS_REMEMBER);
}

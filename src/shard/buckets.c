// A bucket's way from its inbox to its sum. plan.h describes the routes.
//
// Every rank drains the buckets in the same order, last to first, whatever order it hears of the
// gradients in. That is what keeps the ranks' collectives matched.
#include "base/arithmetic.h"
#include "base/log.h"
#include "collective/transport.h"
#include "shard/engine.h"
#include "single/update/sum_rows.h"

// A spill is freed after this many steps without use. Freeing waits for the device, so not at once.
enum { SPILL_IDLE_STEPS = 8 };

static instep_dtype type_of_sum(const bucket *owner)
{
    return sum_type(owner->plan.kind.gradient_type);
}

static bool sum_is_whole(const bucket *owner)
{
    return owner->sum.bytes == owner->plan.elements * instep_dtype_size(type_of_sum(owner));
}

instep_memory gradient_for_update(const instep_optimizer *optimizer, const parameter *owner)
{
    const bucket *place = &optimizer->buckets[owner->bucket];
    if (owner->kind.sparse) {
        return (instep_memory){0};
    }
    if (optimizer->route == ROUTE_DIRECT) {
        return owner->kind.caller_gradient ? owner->gradient
                                           : elements_of(place->home, owner->kind.gradient_type,
                                                         owner->offset, owner->count);
    }
    const int rank = optimizer->world->info.rank;
    const plan_segment owned = parameter_owned(optimizer, owner, rank);
    const int64_t sum_begins =
        sum_is_whole(place) ? 0 : rank * (place->plan.elements / optimizer->layout.ranks);
    return elements_of(place->sum, type_of_sum(place), owner->offset + owned.begin - sum_begins,
                       owned.count);
}

// ---- Inboxes

static instep_status open_inbox(instep_optimizer *optimizer, bucket *owner)
{
    if (owner->is_open) {
        return INSTEP_OK;
    }
    const bool home_is_free =
        owner->plan.waits_for == NO_INDEX || owner->plan.waits_for >= optimizer->undrained;
    if (!home_is_free) {
        if (!owner->spill.handle) {
            TRY(device_allocate_padded(optimizer->device, owner->home.bytes, &owner->spill));
        }
        owner->spilled_at = optimizer->step_number;
    }
    owner->inbox = home_is_free ? owner->home : owner->spill;
    owner->is_open = true;
    return INSTEP_OK;
}

static void warn_of_spill(instep_optimizer *optimizer, const parameter *early)
{
    const bucket *waiting = &optimizer->buckets[optimizer->undrained - 1];
    while (waiting->unreported == 0) {
        waiting--;
    }
    const parameter *late = waiting->first;
    while (late->report >= REPORT_READY && late->next_in_bucket) {
        late = late->next_in_bucket;
    }
    log_line(
        LOG_WARN,
        "rank %d needs extra memory for the gradient of \"%s\", as \"%s\" is not reported yet; "
        "report the last parameter first, and say which gradients are absent",
        optimizer->world->info.rank, early->name, late->name);
    optimizer->warned_of_spill = true;
}

instep_status inbox_place(instep_optimizer *optimizer, const parameter *owner, instep_memory *place)
{
    bucket *holder = &optimizer->buckets[owner->bucket];
    TRY(open_inbox(optimizer, holder));
    if (holder->inbox.handle != holder->home.handle && !optimizer->warned_of_spill) {
        warn_of_spill(optimizer, owner);
    }
    *place = elements_of(holder->inbox, owner->kind.gradient_type, owner->offset, owner->count);
    return INSTEP_OK;
}

void buckets_begin_micro_batch(instep_optimizer *optimizer)
{
    for (int32_t i = 0; i < optimizer->committed_count; i++) {
        optimizer->parameters[i]->report = REPORT_NONE;
    }
    for (int32_t i = 0; i < optimizer->bucket_count; i++) {
        bucket *owner = &optimizer->buckets[i];
        owner->unreported = has_dense_gradient(&owner->plan.kind) ? owner->plan.tensor_count : 0;
        owner->is_open = false;
        if (owner->spill.handle && optimizer->step_number - owner->spilled_at > SPILL_IDLE_STEPS) {
            device_release(optimizer->device, owner->spill);
            owner->spill = (instep_memory){0};
        }
    }
    optimizer->undrained = optimizer->bucket_count;
}

// ---- Reductions

static bool contributes(const instep_optimizer *optimizer, const parameter *member)
{
    return optimizer->route == ROUTE_AT_ONCE ? member->report == REPORT_READY
                                             : optimizer->has_gradient[member->number];
}

// Another rank may have a gradient that this one lacks. Neighbours are cleared in one fill.
static instep_status clear_absent(const instep_optimizer *optimizer, const bucket *owner,
                                  instep_dtype type, instep_memory gradients)
{
    const parameter *member = owner->first;
    while (member) {
        const int64_t begin = member->offset;
        int64_t end = begin;
        for (; member && !contributes(optimizer, member); member = member->next_in_bucket) {
            end = member->offset + member->count;
        }
        TRY(device_fill(optimizer->device, 0, elements_of(gradients, type, begin, end - begin)));
        member = member ? member->next_in_bucket : NULL;
    }
    return INSTEP_OK;
}

// Each rank sends the others their slices in 16 bits, and adds those that it gets in fp32.
static instep_status reduce_halves(instep_optimizer *optimizer, const bucket *owner,
                                   instep_memory gradients, bool adds, instep_memory slice_sum)
{
    const instep_dtype type = owner->plan.kind.gradient_type;
    const int64_t size = instep_dtype_size(type);
    const int64_t ranks = optimizer->layout.ranks;
    const int64_t slice = owner->plan.elements / ranks;
    const int64_t most = owner->receiver.bytes / size / ranks;
    for (int64_t done = 0; done < slice; done += most) {
        const int64_t columns = smaller(slice - done, most);
        const instep_memory rest = elements_of(gradients, type, done, owner->plan.elements - done);
        const instep_memory received = elements_of(owner->receiver, type, 0, ranks * columns);
        TRY(transport_all_to_all(optimizer->world, rest, slice * size, received));
        TRY(sum_rows(optimizer->device, type, received, adds,
                     elements_of(slice_sum, INSTEP_FP32, done, columns)));
    }
    return INSTEP_OK;
}

// Sums `source` over the ranks into the bucket's sum, or onto it if `adds`.
static instep_status reduce(instep_optimizer *optimizer, const bucket *owner, instep_dtype type,
                            instep_memory source, bool adds)
{
    instep_world *world = optimizer->world;
    const instep_memory gradients = elements_of(source, type, 0, owner->plan.elements);
    const instep_memory slice_sum = sum_is_whole(owner) ? own_part(world, owner->sum) : owner->sum;
    const bool sharded = plan_is_sharded(&optimizer->layout);
    TRY(clear_absent(optimizer, owner, type, gradients));
    if (is_half(type)) {
        TRY(reduce_halves(optimizer, owner, gradients, adds, slice_sum));
        return sharded ? INSTEP_OK : transport_all_gather(world, slice_sum, owner->sum);
    }
    if (!sharded) {
        return transport_reduce(world, ALL_REDUCE, type, INSTEP_SUM, gradients, owner->sum);
    }
    const instep_memory landing = adds ? own_part(world, gradients) : slice_sum;
    TRY(transport_reduce(world, REDUCE_SCATTER, type, INSTEP_SUM, gradients, landing));
    return adds ? sum_rows(optimizer->device, type, landing, true, slice_sum) : INSTEP_OK;
}

static instep_status reduce_inbox(instep_optimizer *optimizer, bucket *owner)
{
    // It is this bucket's turn, so its home is free and this allocates nothing.
    TRY(open_inbox(optimizer, owner));
    return reduce(optimizer, owner, owner->plan.kind.gradient_type, owner->inbox,
                  optimizer->micro_batch > 0);
}

instep_status buckets_drain(instep_optimizer *optimizer, bool all)
{
    const bool reduces = optimizer->route == ROUTE_AT_ONCE;
    for (; optimizer->undrained > 0; optimizer->undrained--) {
        bucket *next = &optimizer->buckets[optimizer->undrained - 1];
        if (next->unreported > 0 && !all) {
            break;
        }
        if (reduces && has_dense_gradient(&next->plan.kind)) {
            TRY(reduce_inbox(optimizer, next));
        }
    }
    return INSTEP_OK;
}

instep_status buckets_reduce_for_step(instep_optimizer *optimizer)
{
    const gradient_route route = optimizer->route;
    if (optimizer->layout.ranks == 1 || route == ROUTE_AT_ONCE) {
        return INSTEP_OK;
    }
    for (int32_t i = optimizer->bucket_count - 1; i >= 0; i--) {
        bucket *owner = &optimizer->buckets[i];
        if (has_dense_gradient(&owner->plan.kind)) {
            TRY(route == ROUTE_AT_STEP
                    ? reduce_inbox(optimizer, owner)
                    : reduce(optimizer, owner, type_of_sum(owner), owner->sum, false));
        }
    }
    return INSTEP_OK;
}

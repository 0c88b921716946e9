// A tensor may lie in thousands of shards, but all except the first and the last have a whole slice
// of it. So it is three ranges of shards, and each range is two entries in a list of differences.
#include "shard/forecast/balance.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "shard/methods/method.h"

#include <stdlib.h>

// For each rank: first what it has more than the rank before it, and in the end what it has.
typedef struct loads {
    int64_t *elements;
    int64_t *bytes; // Only those that differ from rank to rank.
    int ranks;
    int64_t trained;
} loads;

// A segment's state, its directions, and its blocks' entries in the tables.
static int64_t bytes_on_device(const instep_optimizer *optimizer, const update_variant *variant,
                               int64_t count)
{
    const int direction = variant->formats[ARRAY_DIRECTION];
    const bool has_direction = direction != ABSENT && direction != FACTORED;
    return (int64_t)((1 - optimizer->offload) * (double)state_bytes(variant, count)) +
           (has_direction ? count * format_size(direction) : 0) +
           count * (int64_t)sizeof(u32) / BLOCK_ELEMENTS;
}

// Shards from `first` up to `end` all own as much of the parameter.
static void add_range(const instep_optimizer *optimizer, const parameter *owner, int first, int end,
                      loads *all)
{
    if (first >= end) {
        return;
    }
    const update_variant *variant = &fused_step_tensor(optimizer->update, owner->number)->variant;
    const int64_t count = parameter_owned(optimizer, owner, first).count;
    const int64_t bytes = bytes_on_device(optimizer, variant, count);
    all->elements[first] += count;
    all->elements[end] -= count;
    all->bytes[first] += bytes;
    all->bytes[end] -= bytes;
}

static void add_parameter(const instep_optimizer *optimizer, const parameter *owner, loads *all)
{
    if (owner->kind.frozen || owner->count == 0) {
        return;
    }
    all->trained += owner->count;
    if (!plan_is_sharded(&optimizer->layout)) {
        add_range(optimizer, owner, 0, all->ranks, all);
        return;
    }
    const int64_t slice = optimizer->buckets[owner->bucket].plan.elements / all->ranks;
    const int first = (int)(owner->offset / slice);
    const int last = (int)((owner->offset + owner->count - 1) / slice);
    add_range(optimizer, owner, first, first + 1, all);
    add_range(optimizer, owner, first + 1, last, all);
    add_range(optimizer, owner, (int)larger(last, first + 1), last + 1, all);
}

static instep_status weigh_ranks(const instep_optimizer *optimizer, loads *all)
{
    TRY(NEW_ARRAY(all->elements, all->ranks + 1));
    TRY(NEW_ARRAY(all->bytes, all->ranks + 1));
    for (int32_t i = 0; i < optimizer->parameter_count; i++) {
        add_parameter(optimizer, optimizer->parameters[i], all);
    }
    for (int rank = 1; rank < all->ranks; rank++) {
        all->elements[rank] += all->elements[rank - 1];
        all->bytes[rank] += all->bytes[rank - 1];
    }
    for (int i = 0; i < optimizer->methods.count; i++) {
        const method_in_use *used = &optimizer->methods.items[i];
        if (used->does->weigh) {
            used->does->weigh(optimizer, used->self, all->bytes);
        }
    }
    return INSTEP_OK;
}

instep_status balance_find(const instep_optimizer *optimizer, balance *found)
{
    // Every group is like the first.
    const plan_options *layout = &optimizer->layout;
    loads all = {.ranks = plan_is_sharded(layout) ? layout->shards : layout->ranks};
    const instep_status status = weigh_ranks(optimizer, &all);
    *found = (balance){.trained = all.trained};
    for (int rank = 0; status == INSTEP_OK && rank < all.ranks; rank++) {
        found->heaviest = all.bytes[rank] > all.bytes[found->heaviest] ? rank : found->heaviest;
        found->most_updated = larger(found->most_updated, all.elements[rank]);
    }
    free(all.elements);
    free(all.bytes);
    return status;
}

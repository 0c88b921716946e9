// A tensor may lie in thousands of shards, but they come in runs that hold as much of it: at most
// three, if the slices are equal. Each run is two entries in a list of differences.
#include "shard/forecast/balance.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "shard/forecast/paper_world.h"
#include "shard/methods/method.h"

#include <math.h>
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

static void add_run(cut_run run, int64_t each, int64_t *differences)
{
    differences[run.first] += each;
    differences[run.first + run.parts] -= each;
}

static void add_parameter(const instep_optimizer *optimizer, const parameter *owner, loads *all)
{
    if (owner->kind.frozen) {
        return;
    }
    all->trained += owner->count;
    const update_variant *variant = &fused_step_tensor(optimizer->update, owner->number)->variant;
    const cut slices = plan_slices(&optimizer->layout, &optimizer->buckets[owner->bucket].plan);
    for (int64_t done = 0; done < owner->count;) {
        cut_run run = cut_first_run(&slices, owner->offset + done, owner->count - done);
        done += run.parts * run.each;
        run.parts = plan_is_sharded(&optimizer->layout) ? run.parts : all->ranks;
        add_run(run, run.each, all->elements);
        add_run(run, bytes_on_device(optimizer, variant, run.each), all->bytes);
    }
}

static void add_bucket(const plan_options *layout, const plan_bucket *planned, loads *all)
{
    const cut slices = plan_slices(layout, planned);
    for (int shard = 0; slices.marks && shard < slices.parts; shard++) {
        add_run((cut_run){.first = shard, .parts = 1},
                cut_size(&slices, shard) * plan_sliced_bytes(layout, planned), all->bytes);
    }
}

static instep_status weigh_ranks(const instep_optimizer *optimizer, loads *all)
{
    TRY(NEW_ARRAY(all->elements, all->ranks + 1));
    TRY(NEW_ARRAY(all->bytes, all->ranks + 1));
    for (int32_t i = 0; i < optimizer->parameter_count; i++) {
        add_parameter(optimizer, optimizer->parameters[i], all);
    }
    for (int32_t i = 0; i < optimizer->bucket_count; i++) {
        add_bucket(&optimizer->layout, &optimizer->buckets[i].plan, all);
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
    loads all = {.ranks = plan_sharers(layout)};
    TRY(layout->marks ? paper_check_slices((double)optimizer->bucket_count * layout->shards)
                      : INSTEP_OK);
    const instep_status status = weigh_ranks(optimizer, &all);
    *found = (balance){.trained = all.trained, .evenness = 1};
    for (int rank = 0; status == INSTEP_OK && rank < all.ranks; rank++) {
        found->heaviest = all.bytes[rank] > all.bytes[found->heaviest] ? rank : found->heaviest;
        found->most_updated = larger(found->most_updated, all.elements[rank]);
        if (plan_is_sharded(layout) && all.elements[rank] > 0) {
            const double due = plan_share(layout, rank) * (double)all.trained;
            found->evenness = fmin(found->evenness, due / (double)all.elements[rank]);
        }
    }
    free(all.elements);
    free(all.bytes);
    return status;
}

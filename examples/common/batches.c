#include "common/batches.h"

#include "common/job.h"
#include "common/random.h"

#include <stdlib.h>

sample_order order_create(int64_t count, uint64_t seed)
{
    return (sample_order){seed, count, -1, allocate(count, sizeof(int64_t))};
}

void order_destroy(sample_order *order)
{
    free(order->samples);
}

// Fisher and Yates's, from nothing, so that an epoch does not depend on those before it.
static void shuffle(sample_order *order, int64_t epoch)
{
    const uint64_t seed = random_at(order->seed, epoch);
    for (int64_t i = 0; i < order->count; i++) {
        const uint64_t other = random_at(seed, i) % (uint64_t)(i + 1);
        order->samples[i] = order->samples[other];
        order->samples[other] = i;
    }
    order->epoch = epoch;
}

int64_t order_at(sample_order *order, int64_t place)
{
    if (order->epoch != place / order->count) {
        shuffle(order, place / order->count);
    }
    return order->samples[place % order->count];
}

static int64_t divide_up(int64_t value, int64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

span share_of(int64_t total, int64_t part, int64_t parts)
{
    const int64_t first = total * part / parts;
    return (span){first, total * (part + 1) / parts - first};
}

int64_t micro_batches_per_step(const training_options *options)
{
    return options->micro_batch ? divide_up(options->batch, options->micro_batch * job.ranks) : 1;
}

int64_t largest_micro_batch(const training_options *options)
{
    return divide_up(options->batch, micro_batches_per_step(options) * job.ranks);
}

span micro_batch_places(const training_options *options, int64_t step, int64_t micro_batch)
{
    const span share = share_of(options->batch, micro_batch * job.ranks + job.rank,
                                micro_batches_per_step(options) * job.ranks);
    return (span){step * options->batch + share.first, share.count};
}

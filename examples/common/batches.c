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

int64_t piece_count(int64_t total, int64_t size)
{
    return (total + size - 1) / size;
}

span piece_places(int64_t total, int64_t size, int64_t index)
{
    const int64_t first = index * size < total ? index * size : total;
    return (span){first, total - first < size ? total - first : size};
}

int64_t turns_for(int64_t items)
{
    return piece_count(items, job.ranks);
}

int64_t dealt_in(int64_t turn)
{
    return turn * job.ranks + job.rank;
}

int64_t micro_batch_count(const training_options *options)
{
    const int64_t fewest =
        options->micro_batch ? piece_count(options->batch, options->micro_batch) : 1;
    return options->reproducible ? fewest : turns_for(fewest) * job.ranks;
}

int64_t largest_micro_batch(const training_options *options)
{
    return piece_count(options->batch, micro_batch_count(options));
}

// Their sizes differ by at most one.
span micro_batch_places(const training_options *options, int64_t step, int64_t index)
{
    const int64_t count = micro_batch_count(options);
    if (index >= count) {
        return (span){0};
    }
    const int64_t first = options->batch * index / count;
    return (span){step * options->batch + first, options->batch * (index + 1) / count - first};
}

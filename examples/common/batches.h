// Which samples make up each step, and which rank takes which.
#pragma once

#include "common/options.h"

// ---- The order of samples

// An endless sequence that goes through the samples again and again, each time newly shuffled.
// Step s takes the `batch` places from s * batch on, whatever the number of ranks.
typedef struct sample_order {
    uint64_t seed;
    int64_t count;
    int64_t epoch; // The one that `samples` holds.
    int64_t *samples;
} sample_order;

sample_order order_create(int64_t count, uint64_t seed);
void order_destroy(sample_order *order);
int64_t order_at(sample_order *order, int64_t place);

// ---- Shares

typedef struct span {
    int64_t first;
    int64_t count;
} span;

// One of `parts` consecutive spans of `total` items. Their sizes differ by at most one.
span share_of(int64_t total, int64_t part, int64_t parts);

// How many micro-batches a rank puts in a step. It is the same on all, as stage 2 requires.
int64_t micro_batches_per_step(const training_options *options);

// The most samples in any of them.
int64_t largest_micro_batch(const training_options *options);

// The places in the order that this rank takes in one micro-batch. There may be none.
span micro_batch_places(const training_options *options, int64_t step, int64_t micro_batch);

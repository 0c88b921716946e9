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

// Items are dealt round-robin: this is how many turns that takes, and this rank's item in one of
// them. In the last turn, that may be beyond the last item.
int64_t turns_for(int64_t items);
int64_t dealt_in(int64_t turn);

// A step's micro-batches, on all ranks together. In a reproducible run that does not depend on the
// ranks; in any other, they divide it.
int64_t micro_batch_count(const training_options *options);

// The most samples in any of them.
int64_t largest_micro_batch(const training_options *options);

// The places in the order that a micro-batch takes. There may be none, as beyond the last.
span micro_batch_places(const training_options *options, int64_t step, int64_t index);

// The same for `total` items that are taken `size` at a time.
int64_t piece_count(int64_t total, int64_t size);
span piece_places(int64_t total, int64_t size, int64_t index);

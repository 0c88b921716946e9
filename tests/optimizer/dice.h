// Draws from random_bits().
#pragma once

#include "support/harness.h"

static inline int below(uint64_t *random, int64_t limit)
{
    return (int)(random_bits(random) % limit);
}

static inline bool one_in(uint64_t *random, int odds)
{
    return below(random, odds) == 0;
}

// Fills `order` with the numbers below `count`.
static inline void shuffle(uint64_t *random, int *order, int count)
{
    for (int turn = 0; turn < count; turn++) {
        const int other = below(random, turn + 1);
        order[turn] = other < turn ? order[other] : turn;
        order[other] = turn;
    }
}

#define PICK(random, choices) ((choices)[below(random, COUNT_OF(choices))])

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

#define PICK(random, choices) ((choices)[below(random, COUNT_OF(choices))])

// A stable sort of 64-bit entries by some of their bits, a digit at a time from the lowest. Each
// group takes one stretch of the entries: it counts their digits, and in a second launch moves
// each to its place.
#ifndef OPS_INDEXING_SORT_H
#define OPS_INDEXING_SORT_H

#include "prelude.h"

// With nine bits, one pass takes a byte and a value that stands for none.
enum { DIGIT_BITS = 9, DIGITS = 1 << DIGIT_BITS, SORT_THREADS = DIGITS / 2 };

typedef struct sort_pass {
    i64 count;
    i64 stretch;
    i64 stretches;
    i64 counts_run; // Whether each stretch's counts take in those of the earlier ones.
    u32 shift;
    u32 mask;
} sort_pass;

FUNCTION u32 digit_of(const sort_pass *pass, u64 entry)
{
    return (u32)(entry >> pass->shift) & pass->mask;
}

FUNCTION i64 stretch_end(const sort_pass *pass, i64 group)
{
    return group == pass->stretches - 1 ? pass->count : (group + 1) * pass->stretch;
}

// The entries are sorted. This is the place of the first that is at least `least`, or `count`. A
// step looks at three, as the wait for them is no longer than for one.
FUNCTION i64 first_at_least(GLOBAL const u64 *entries, i64 count, u64 least)
{
    i64 first = 0;
    while (count > 3) {
        const i64 part = count / 4;
        GLOBAL const u64 *last = entries + first + part - 1;
        const int below = (last[0] < least) + (last[part] < least) + (last[2 * part] < least);
        first += below * part;
        count = below == 3 ? count - 3 * part : part - 1;
    }
    int below = 0;
    UNROLLED
    for (int i = 0; i < 3; i++) {
        below += i < count && entries[first + i] < least;
    }
    return first + below;
}

#endif

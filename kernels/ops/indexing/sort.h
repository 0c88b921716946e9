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

// The entries are sorted. This is the place of the first that is at least `least`, or `count`.
FUNCTION i64 first_at_least(GLOBAL const u64 *entries, i64 count, u64 least)
{
    i64 first = 0;
    while (count > 0) {
        const i64 lower = count / 2;
        const bool is_above = entries[first + lower] < least;
        first += is_above ? lower + 1 : 0;
        count = is_above ? count - lower - 1 : lower;
    }
    return first;
}

#endif

// A thread's seat in its team says which packs of the row it takes. If rows are SKEWED, their
// length is no multiple of a pack, so they start anywhere in one. A thread then takes packs as they
// lie in memory, `skew` columns before those of its seat, and loads a few bytes outside the row
// with the first and the last. So that no sum depends on the address, it summarizes each place of
// its packs apart, and trades those parts with its neighbour for its seat's. A warp's last thread
// has no seat, and only serves as a neighbour. This is for CUDA alone.
#ifndef OPS_TRANSFORMER_SEATS_H
#define OPS_TRANSFORMER_SEATS_H

#include "ops/transformer/team.h"

#if SKEWED

#define SEATS (TEAM / 32 * 31)
#define SEAT (LANE - LANE / 32)
#define HAS_SEAT (THREAD_INDEX % 32 != 31)
#define MOST_SKEW (PACK - 1)
#define THREAD_PARTS PACK

FUNCTION summary from_neighbour(summary own)
{
    if (has_peak(OPERATION)) {
        own.peak = __shfl_down_sync(0xffffffff, own.peak, 1);
        own.sum = __shfl_down_sync(0xffffffff, own.sum, 1);
    } else {
        own.dot = __shfl_down_sync(0xffffffff, own.dot, 1);
    }
    return own;
}

FUNCTION summary merge_parts(summary *parts, int skew)
{
    UNROLLED
    for (int step = 1; step < PACK; step *= 2) {
        summary moved[PACK];
        UNROLLED
        for (int i = 0; i < PACK; i++) {
            moved[i] = i + step < PACK ? parts[i + step] : from_neighbour(parts[i + step - PACK]);
        }
        UNROLLED
        for (int i = 0; i < PACK; i++) {
            parts[i] = skew & step ? moved[i] : parts[i];
        }
    }
    summary whole = empty_summary();
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        whole.peak = greater_number(parts[i].peak, whole.peak);
    }
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        raise_peak(OPERATION, whole.peak, &parts[i]);
        whole.sum += parts[i].sum;
        whole.dot += parts[i].dot;
    }
    return HAS_SEAT ? whole : empty_summary();
}

#else

#define SEATS TEAM
#define SEAT LANE
#define HAS_SEAT true
#define MOST_SKEW 0
#define THREAD_PARTS 1

FUNCTION summary merge_parts(summary *parts, int skew)
{
    return parts[0];
}

#endif

#endif

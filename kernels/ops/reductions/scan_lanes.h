// A scan by OPERATION over the lanes of each team.
#ifndef OPS_REDUCTIONS_SCAN_LANES_H
#define OPS_REDUCTIONS_SCAN_LANES_H

#include "ops/reductions/combine.h"

FUNCTION void share(int ways, const number *values, SHARED_POINTER number *scratch)
{
    UNROLLED
    for (int way = 0; way < ways; way++) {
        scratch[way * THREADS + THREAD_INDEX] = values[way];
    }
    BARRIER();
}

// Each thread brings `ways` values, and finds in `scratch[way * THREADS + THREAD_INDEX]` those of
// its own lane and all before it, combined. It may read its team's too. The whole group calls it.
//
// Like every loop with a barrier in this family, this one also ends in one. PoCL 3 takes a branch
// at the end of such a loop to go the same way in all threads.
FUNCTION void scan_lanes(int lanes, int lane, int width, int ways, number *values,
                         SHARED_POINTER number *scratch)
{
    share(ways, values, scratch);
    for (int distance = 1; distance < lanes; distance *= 2) {
        UNROLLED
        for (int way = 0; way < ways; way++) {
            if (lane >= distance) {
                const number earlier = scratch[way * THREADS + THREAD_INDEX - distance * width];
                values[way] = combine(OPERATION, earlier, values[way]);
            }
        }
        BARRIER();
        share(ways, values, scratch);
    }
}

#endif

// A scan by OPERATION over the lanes of each team.
#ifndef OPS_REDUCTIONS_SCAN_LANES_H
#define OPS_REDUCTIONS_SCAN_LANES_H

#include "ops/reductions/combine.h"

// Each thread brings `ways` values, and finds in `scratch[way * THREADS + THREAD_INDEX]` those of
// its own lane and all before it, combined. It may read its team's too. The whole group calls it.
FUNCTION void scan_lanes(int lanes, int lane, int width, int ways, number *values,
                         SHARED_POINTER number *scratch)
{
    for (int distance = 1;; distance *= 2) {
        BARRIER();
        UNROLLED
        for (int way = 0; way < ways; way++) {
            scratch[way * THREADS + THREAD_INDEX] = values[way];
        }
        BARRIER();
        if (distance >= lanes) {
            return;
        }
        UNROLLED
        for (int way = 0; way < ways; way++) {
            if (lane >= distance) {
                const number earlier = scratch[way * THREADS + THREAD_INDEX - distance * width];
                values[way] = combine(OPERATION, earlier, values[way]);
            }
        }
    }
}

#endif

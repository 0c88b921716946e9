// Multiplies a list of vectors by two others. 32 threads take one block of one vector. Neighbours
// take the same block of different vectors, so that the two others come from the cache.
#include "lbfgs/vectors.h"

FUNCTION void sum_lane(int type, bool takes_sizes, GLOBAL const void *pool, factors at, int count,
                       int lane, SHARED_POINTER lane_sums *lanes)
{
    double first = 0;
    double second = 0;
    u64 largest = 0;
#pragma unroll 8
    for (int i = lane; i < count; i += SUM_LANES) {
        add_products(type, takes_sizes, pool, at, i, &first, &second, &largest);
    }
    lanes->first[lane] = first;
    lanes->second[lane] = second;
    lanes->largest[lane] = largest;
}

KERNEL products(MEMORY(owners), MEMORY(pieces), MEMORY(terms), MEMORY(pool), MEMORY(totals),
                products_parameters job)
{
    SHARED lane_sums all_lanes[SUMS_IN_GROUP];
    SHARED_POINTER lane_sums *lanes = all_lanes + THREAD_INDEX / SUM_LANES;
    const int lane = THREAD_INDEX % SUM_LANES;
    const i64 item = GROUP_INDEX * SUMS_IN_GROUP + THREAD_INDEX / SUM_LANES;
    const i64 block = item / job.count;
    const i64 listed = item % job.count;
    if (block < job.blocks) {
        const stretch span =
            stretch_of(VIEW(const piece, pieces) + VIEW(const u32, owners)[block], block);
        const factors at = factors_of(job, VIEW(const term, terms)[listed].vector, span);
        GLOBAL const void *values = VIEW(const void, pool);
        if (job.second == NO_VECTOR) {
            sum_lane((int)job.pool.type, true, values, at, span.count, lane, lanes);
        } else if (job.pool.type == FP64) {
            sum_lane(FP64, false, values, at, span.count, lane, lanes);
        } else {
            sum_lane(FP32, false, values, at, span.count, lane, lanes);
        }
    }
    BARRIER();
    if (block < job.blocks && lane == 0) {
        deposit_lanes(lanes, job, listed, VIEW(u64, totals));
    }
}

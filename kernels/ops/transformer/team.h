// A team is the TEAM threads that share a row, a power of two. It is a part of a group, a whole
// one, or on Hopper a cluster of groups, whose registers together hold a large vocabulary's row.
#ifndef OPS_TRANSFORMER_TEAM_H
#define OPS_TRANSFORMER_TEAM_H

#include "ops/transformer/maths.h"

#define TEAM_GROUPS (TEAM > THREADS ? TEAM / THREADS : 1)
#define GROUP_TEAMS (TEAM > THREADS ? 1 : THREADS / TEAM)
#define LANE ((u32)(GROUP_INDEX % TEAM_GROUPS) * THREADS + THREAD_INDEX % TEAM)

// The whole group calls start_team() once, and then merge_team() once a row. A cluster takes just
// one row. Every thread of a team gets the same bits. `scratch` has TEAM_SCRATCH elements.

#ifdef __CUDA_ARCH__

#define TEAM_WARPS (TEAM > 32 ? TEAM / 32 : 1)
#define TEAM_SCRATCH (TEAM_WARPS * GROUP_TEAMS)

// Registers are kept to what leaves room for RESIDENT threads on a multiprocessor, so that some
// groups load while others compute.
#define RESIDENT_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT / THREADS)
#if TEAM_GROUPS > 1
#define TEAM_KERNEL RESIDENT_KERNEL __cluster_dims__(TEAM_GROUPS, 1, 1)
#else
#define TEAM_KERNEL RESIDENT_KERNEL
#endif

FUNCTION summary merge_lanes(int lanes, summary own)
{
    float peak = own.peak;
    UNROLLED
    for (int distance = 1; has_peak(OPERATION) && distance < lanes; distance *= 2) {
        peak = greater_number(peak, __shfl_xor_sync(0xffffffff, peak, distance));
    }
    raise_peak(OPERATION, peak, &own);
    UNROLLED
    for (int distance = 1; distance < lanes; distance *= 2) {
        if (OPERATION != SOFTMAX_BACKWARD) {
            own.sum += __shfl_xor_sync(0xffffffff, own.sum, distance);
        }
        if (has_dot(OPERATION)) {
            own.dot += __shfl_xor_sync(0xffffffff, own.dot, distance);
        }
    }
    return own;
}

// A group's shared memory may be written only once it has started.
FUNCTION void start_team(void)
{
#if TEAM_GROUPS > 1
    __cluster_barrier_arrive_relaxed();
#endif
}

// Gives each group of the team the summary of this warp.
FUNCTION void publish(summary own, summary *place)
{
    const u32 lane = THREAD_INDEX % 32;
#if TEAM_GROUPS > 1
    __cluster_barrier_wait();
    if (lane < TEAM_GROUPS) {
        *(summary *)__cluster_map_shared_rank(place, lane) = own;
    }
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
#else
    if (OPERATION == RMS_NORM_BACKWARD) {
        BARRIER(); // All have read those of the row before.
    }
    if (lane == 0) {
        *place = own;
    }
    BARRIER();
#endif
}

FUNCTION summary merge_team(summary own, summary *scratch)
{
    own = merge_lanes(TEAM < 32 ? TEAM : 32, own);
    if (TEAM <= 32) {
        return own;
    }
    summary *warps = scratch + THREAD_INDEX / TEAM * TEAM_WARPS;
    publish(own, &warps[LANE / 32]);
    const int lanes = TEAM_WARPS < 32 ? TEAM_WARPS : 32;
    own = warps[THREAD_INDEX % lanes];
    UNROLLED
    for (int warp = lanes; warp < TEAM_WARPS; warp += lanes) {
        own = merge(OPERATION, own, warps[warp + THREAD_INDEX % lanes]);
    }
    return merge_lanes(lanes, own);
}

#else

#define TEAM_SCRATCH THREADS
#define TEAM_KERNEL KERNEL

FUNCTION void start_team(void)
{
}

// Without shuffles, each thread merges a run of summaries, and then one of each run.
FUNCTION summary merge_team(summary own, SHARED_POINTER summary *scratch)
{
    UNROLLED
    for (int spacing = 1; spacing < TEAM; spacing *= 8) {
        const int count = TEAM / spacing < 8 ? TEAM / spacing : 8;
        const u32 first = THREAD_INDEX - THREAD_INDEX / spacing % count * spacing;
        BARRIER();
        scratch[THREAD_INDEX] = own;
        BARRIER();
        own = scratch[first];
        for (int i = 1; i < count; i++) {
            own = merge(OPERATION, own, scratch[first + i * spacing]);
        }
    }
    return own;
}

#endif

#endif

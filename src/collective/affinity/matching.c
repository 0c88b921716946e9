// Successive shortest paths. The ranks arrive one by one. Each takes a device, whose holder may
// move on to another, and so on; the cheapest such chain keeps the whole assignment optimal.
#include "collective/affinity/matching.h"

#include "base/array.h"

#include <stdlib.h>

// Compared field by field, so no amount of one outweighs the one before it.
typedef struct cost {
    int64_t crowding;
    int64_t distance;
    int64_t order;
} cost;

typedef struct device_state {
    int load;
    // The cheapest chain so far that ends with a rank, `mover`, coming to this device.
    bool reached;
    cost chain;
    int mover;
} device_state;

typedef struct matching {
    int ranks;
    int devices;
    const int32_t *distances;
    int *taken; // -1 for the rank that is arriving.
    device_state *states;
} matching;

static bool is_cheaper(cost a, cost b)
{
    if (a.crowding != b.crowding) {
        return a.crowding < b.crowding;
    }
    return a.distance != b.distance ? a.distance < b.distance : a.order < b.order;
}

static int32_t distance_to(const matching *problem, int rank, int device)
{
    return problem->distances[(int64_t)rank * problem->devices + device];
}

// `sign` is 1 if the rank comes to the device, and -1 if it leaves.
static cost after_move(const matching *problem, cost chain, int rank, int device, int64_t sign)
{
    chain.distance += sign * distance_to(problem, rank, device);
    chain.order += sign * device * (problem->ranks - rank);
    return chain;
}

// Extends `chain` by moving `rank` to each device in turn. Returns whether any became cheaper.
static bool try_moves(const matching *problem, cost chain, int rank)
{
    bool improved = false;
    for (int device = 0; device < problem->devices; device++) {
        if (distance_to(problem, rank, device) == OUT_OF_REACH) {
            continue;
        }
        device_state *state = &problem->states[device];
        const cost longer = after_move(problem, chain, rank, device, 1);
        if (!state->reached || is_cheaper(longer, state->chain)) {
            *state = (device_state){state->load, true, longer, rank};
            improved = true;
        }
    }
    return improved;
}

// Bellman-Ford. It ends because an optimal assignment has no ring of moves with a negative cost.
static void find_chains(const matching *problem, int newcomer)
{
    for (int device = 0; device < problem->devices; device++) {
        problem->states[device].reached = false;
    }
    bool improved = try_moves(problem, (cost){0}, newcomer);
    while (improved) {
        improved = false;
        for (int rank = 0; rank < newcomer; rank++) {
            const int held = problem->taken[rank];
            if (problem->states[held].reached) {
                const cost chain = after_move(problem, problem->states[held].chain, rank, held, -1);
                improved |= try_moves(problem, chain, rank);
            }
        }
    }
}

// Only the device at the end of a chain gains a rank.
static int cheapest_end(const matching *problem)
{
    int end = 0;
    cost least = {.crowding = INT64_MAX};
    for (int device = 0; device < problem->devices; device++) {
        const device_state *state = &problem->states[device];
        const cost total = {state->load, state->chain.distance, state->chain.order};
        if (state->reached && is_cheaper(total, least)) {
            end = device;
            least = total;
        }
    }
    return end;
}

instep_status match_ranks(int ranks, int devices, const int32_t *distances, int *taken)
{
    matching problem = {ranks, devices, distances, taken, NULL};
    TRY(NEW_ARRAY(problem.states, devices));
    for (int newcomer = 0; newcomer < ranks; newcomer++) {
        taken[newcomer] = -1;
        find_chains(&problem, newcomer);
        int device = cheapest_end(&problem);
        problem.states[device].load++;
        while (device >= 0) {
            const int mover = problem.states[device].mover;
            const int left = taken[mover];
            taken[mover] = device;
            device = left;
        }
    }
    free(problem.states);
    return INSTEP_OK;
}

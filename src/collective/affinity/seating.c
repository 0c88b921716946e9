#include "collective/affinity/seating.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "collective/affinity/division.h"

#include <stdlib.h>

// The mean over `cpus`. Crossing to another package costs several times what a hop within one does.
static int32_t distance(const cpu_mask *cpus, const locality *device)
{
    enum { SAME_PACKAGE = 1000, OTHER_PACKAGE = 4000 };
    const int all = cpu_mask_count(cpus);
    const int nearest = cpu_mask_overlap(cpus, &device->nearest);
    const int in_package = cpu_mask_overlap(cpus, &device->package);
    const int total = (in_package - nearest) * SAME_PACKAGE + (all - in_package) * OTHER_PACKAGE;
    return total / (int)larger(all, 1);
}

void measure_distances(const machine *host, rank_request *request)
{
    for (int i = 0; i < request->visible.count; i++) {
        const locality device = machine_locate(host, request->visible.devices[i].pci_address);
        request->distances[i] = distance(&request->cpus, &device);
    }
}

// Fills in what follows from place->device, and returns the CPUs that the rank lays claim to.
static cpu_mask claim_cpus(const machine *host, const rank_request *request, seat *place)
{
    const instep_device_info *device = &request->visible.devices[place->device];
    if (!device->is_gpu) {
        return request->cpus;
    }
    const cpu_mask nearest = machine_locate(host, device->pci_address).nearest;
    place->numa_node = machine_numa_node(host, &nearest);
    place->is_far = cpu_mask_overlap(&nearest, &request->cpus) == 0;
    return request->binds && !place->is_far ? cpu_mask_and(&nearest, &request->cpus)
                                            : request->cpus;
}

static instep_status share_cores(const machine *host, int ranks, const rank_request *requests,
                                 seat *seats)
{
    core_share *shares = NULL;
    TRY(NEW_ARRAY(shares, ranks));
    for (int rank = 0; rank < ranks; rank++) {
        shares[rank].cpus = claim_cpus(host, &requests[rank], &seats[rank]);
    }
    const instep_status status = divide_cores(host->core_count, host->cores, ranks, shares);
    for (int rank = 0; rank < ranks; rank++) {
        const rank_request *request = &requests[rank];
        seat *place = &seats[rank];
        place->cpus = shares[rank].cpus;
        place->cores = shares[rank].cores;
        if (!request->visible.devices[place->device].is_gpu) {
            place->numa_node =
                machine_numa_node(host, request->binds ? &place->cpus : &request->cpus);
        }
    }
    free(shares);
    return status;
}

instep_status seat_ranks(const machine *host, const char *host_name, int ranks,
                         const rank_request *requests, bool may_share, seating *result)
{
    int *chosen = NULL;
    TRY(NEW_ARRAY(result->seats, ranks));
    TRY(NEW_ARRAY(chosen, ranks));
    const instep_status status =
        assign_devices(host_name, ranks, requests, may_share, chosen, &result->shares_gpu);
    for (int rank = 0; rank < ranks; rank++) {
        result->seats[rank].device = chosen[rank];
    }
    free(chosen);
    TRY(status);
    return share_cores(host, ranks, requests, result->seats);
}

// Seats the ranks of one host: a device and a share of the cores for each. A job's real placement
// and the preview in <instep/topology.h> are both this.
#pragma once

#include "collective/affinity/assignment.h"
#include "collective/affinity/machine.h"

typedef struct seat {
    int device;    // A position among the rank's visible devices.
    int numa_node; // Nearest to the GPU, or else to the rank's CPUs; -1 if no single one is.
    bool is_far;   // The launcher gave the rank none of its GPU's CPUs.
    int cores;
    cpu_mask cpus; // Its share of its launcher's CPUs; if it binds, of those near its GPU.
} seat;

typedef struct seating {
    seat *seats; // One a rank.
    bool shares_gpu;
} seating;

// Fills in request->distances from its CPUs and its visible devices.
void measure_distances(const machine *host, rank_request *request);

// Free result->seats, even if this fails.
instep_status seat_ranks(const machine *host, const char *host_name, int ranks,
                         const rank_request *requests, bool may_share, seating *result);

// One rank of a job that does not run: it has a paper device, and a transport that only counts.
#pragma once

#include "collective/channel.h"

#include <instep/plan.h>

// What a rank has sent, and the model's time for it. Doubles, as it is multiplied by the caller's
// number of micro-batches.
typedef struct traffic {
    double exchanges;
    double bytes;
    double across_groups;
    double across_nodes;
    double seconds;
} traffic;

// How a team lies in the cluster: how many of its ranks share a rank's node, and its group.
typedef struct paper_link {
    connection joined;
    int on_node;
    int in_group;
} paper_link;

typedef struct paper_world {
    instep_world world; // First, so that the transport gets from it to the rest.
    instep_cluster cluster;
    channel channel;
    paper_link everyone;
    paper_link group;
    paper_link replicas;
    traffic sent;
} paper_world;

// `cluster` has its defaults filled in. Call paper_world_close even if this fails.
instep_status paper_world_open(const instep_cluster *cluster, paper_world *paper);
void paper_world_close(paper_world *paper);

// Becomes `rank`, in groups of `shards` ranks.
void paper_world_seat(paper_world *paper, int shards, int rank);

// Unequal slices are counted one by one. This refuses so many that it would take minutes.
instep_status paper_check_slices(double count);

// No time, if the bandwidth is not given.
static inline double seconds_for(double bytes, double bandwidth)
{
    return bandwidth > 0 ? bytes / bandwidth : 0;
}

#include "shard/forecast/paper_world.h"

#include "base/arithmetic.h"
#include "collective/transport.h"
#include "shard/forecast/paper_device.h"

// Only tiny buckets come to so many, and counting them would take minutes.
enum { MOST_EXCHANGES = 1 << 24, MOST_UNEQUAL_SLICES = 1 << 26 };

instep_status paper_check_slices(double count)
{
    return count <= MOST_UNEQUAL_SLICES
               ? INSTEP_OK
               : FAIL(INSTEP_ERROR_UNSUPPORTED,
                      "a step would move over %d unequal slices; make the buckets larger",
                      MOST_UNEQUAL_SLICES);
}

// ---- The model

// The share of a rank's bytes that leaves a part of its team, such as its node. In a collective the
// part's ranks pass on what any of them gets from outside; else each piece goes straight to its
// rank.
static double share_leaving(const team *among, exchange_kind kind, int ranks_in_part)
{
    const bool goes_straight = kind == ALL_TO_ALL || kind == SWAP;
    const int peers_outside =
        goes_straight ? among->ranks - ranks_in_part : among->ranks / ranks_in_part - 1;
    return (double)peers_outside / (among->ranks - 1);
}

static instep_status count_exchange(const team *among, const exchange *job)
{
    paper_world *paper = (paper_world *)among->world;
    const paper_link *link = among->joined->link;
    const instep_cluster *cluster = &paper->cluster;
    traffic *sent = &paper->sent;
    if (++sent->exchanges > MOST_EXCHANGES) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "a step would take millions of exchanges; make the buckets larger");
    }
    TRY(job->parts.marks ? paper_check_slices(sent->exchanges * among->ranks) : INSTEP_OK);
    const double bytes = (double)exchange_ring_bytes(among, job);
    const double across_nodes = bytes * share_leaving(among, job->kind, link->on_node);
    const int other_nodes = among->ranks / link->on_node - 1;
    const double latency =
        (link->on_node - 1) * cluster->latency + other_nodes * cluster->network_latency;
    sent->bytes += bytes;
    sent->across_groups += bytes * share_leaving(among, job->kind, link->in_group);
    sent->across_nodes += across_nodes;
    sent->seconds += (job->kind == ALL_REDUCE ? 2 : 1) * latency +
                     seconds_for(bytes - across_nodes, cluster->bandwidth) +
                     seconds_for(across_nodes, cluster->network_bandwidth);
    return INSTEP_OK;
}

static const transport paper_transport = {.run = count_exchange};

// ---- The world

instep_status paper_world_open(const instep_cluster *cluster, paper_world *paper)
{
    instep_world *world = &paper->world;
    paper->cluster = *cluster;
    world->info = (instep_world_info){.ranks = cluster->ranks,
                                      .local_ranks = cluster->ranks_per_node,
                                      .backend = cluster->backend};
    world->is_on_paper = true;
    world->control = world->node = MPI_COMM_NULL;
    world->transport = &paper_transport;
    world->references = 1;
    TRY(paper_device_open(cluster->backend, &world->device));
    return runner_open(world, false, &paper->channel.runner);
}

void paper_world_close(paper_world *paper)
{
    runner_close(paper->channel.runner);
    device_close(paper->world.device);
}

static team team_on(instep_world *world, paper_link *link, int rank, int ranks)
{
    team made = team_of_one(world);
    link->joined.link = link;
    made.joined = ranks > 1 ? &link->joined : NULL;
    made.rank = rank;
    made.ranks = ranks;
    return made;
}

void paper_world_seat(paper_world *paper, int shards, int rank)
{
    instep_world *world = &paper->world;
    const int ranks = world->info.ranks;
    const int per_node = world->info.local_ranks;
    // Groups that straddle nodes unevenly count as cut into equal parts.
    const int group_on_node = (int)common_divisor(shards, per_node);
    paper->everyone = (paper_link){.on_node = per_node, .in_group = shards};
    paper->group = (paper_link){.on_node = group_on_node, .in_group = shards};
    paper->replicas =
        (paper_link){.on_node = group_on_node == shards ? per_node / shards : 1, .in_group = 1};

    world->info.rank = rank;
    world->info.local_rank = rank % per_node;
    world->everyone = team_on(world, &paper->everyone, rank, ranks);
    paper->channel.in_line = paper->channel.in_errands = (team_grid){
        .everyone = world->everyone,
        .group = team_on(world, &paper->group, rank % shards, shards),
        .replicas = team_on(world, &paper->replicas, rank / shards, ranks / shards),
    };
}

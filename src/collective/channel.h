// The teams that an optimizer works in, and its runner.
//
// With overlap the runner has connections of its own, so it shares none with another thread or
// stream. Connecting takes NCCL a second or more, so the world keeps a channel that is given back,
// for the next optimizer that wants the same.
#pragma once

#include "collective/runner.h"

// Ranks form a grid. A group holds one copy of what is sharded; replicas hold the same shard.
typedef struct team_grid {
    team everyone;
    team group;
    team replicas;
} team_grid;

typedef struct channel_wish {
    int shards; // Ranks in a group.
    bool by_node;
    bool overlaps;
    bool needs_everyone; // In errands, beside the group and the replicas.
} channel_wish;

typedef struct channel {
    channel_wish wish;
    bool is_taken;
    runner *runner;
    team_grid in_errands;
    // On the device's own stream. The group and the replicas may share the errands' connections, so
    // use them only after runner_await_all.
    team_grid in_line;
    int32_t *places; // For each rank, its place when all are sorted by shard, and then by group.
    struct channel *next;
} channel;

// Collective.
instep_status channel_take(instep_world *world, channel_wish wish, channel **taken);

// The rank that holds `shard` in the first group.
int channel_holder(const channel *taken, int shard);

// Waits for its errands. A null channel is ignored.
void channel_give_back(channel *taken);

// Before the transport closes.
void channels_close(instep_world *world);

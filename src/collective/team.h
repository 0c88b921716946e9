// Some of a world's ranks, and the means to exchange device memory among them.
#pragma once

#include "single/runtime/device.h"

#include <instep/world.h>

#include <mpi.h>

// What a transport keeps for a set of ranks. One thread at a time may use it.
typedef struct connection {
    MPI_Comm communicator;
    void *link; // The transport's own.
    struct connection *next;
} connection;

// What the exchanges of one thread and stream are compared by.
typedef struct exchange_log {
    uint64_t topic;   // A fingerprint of whose exchanges are under way; 0 for the caller's own.
    uint64_t history; // A fingerprint of all so far.
    int64_t step;     // For a message that no call will put it in; or 0.
} exchange_log;

typedef struct team {
    instep_world *world;
    instep_device *device; // The world's or a fork of it. Exchanges are in the order of its stream.
    exchange_log *log;
    connection *joined; // Null for a team of one, whose every collective is a copy.
    int rank;
    int ranks;
    bool has_own_sizes; // Teams beside it may move other sizes, so the history has none.
} team;

// This rank's part of a range that holds one part a rank.
static inline instep_memory own_part(const team *among, instep_memory whole)
{
    const int64_t bytes = whole.bytes / among->ranks;
    return memory_part(whole, among->rank * bytes, bytes);
}

// The world, as the rest of the library sees it.
#pragma once

#include "single/runtime/device.h"

#include <instep/world.h>

#include <mpi.h>

enum { MAX_RANKS = 1 << 20 };

struct instep_world {
    instep_world_options options; // With the environment read in, and the defaults.
    instep_world_info info;

    // Start-up, agreement and the host's collectives. MPI_COMM_NULL in single-GPU mode.
    MPI_Comm control;
    MPI_Comm node;         // The ranks on this host.
    bool lost;             // MPI failed or timed out: no more calls to it, but for MPI_Abort.
    bool main_thread_only; // The caller started MPI below MPI_THREAD_SERIALIZED.
    char *scratch;         // What control messages pass through. It outlives a time-out.

    instep_device *device;
    bool shares_gpu; // Some ranks of this host have the same one.

    const struct transport *transport;
    void *link;       // The transport's own.
    int64_t step;     // The last that an optimizer queued, for errors that surface after it.
    uint64_t topic;   // A fingerprint of whose exchanges are under way; 0 for the caller's own.
    uint64_t history; // A fingerprint of all exchanges so far.

    int references;     // The caller's, and one for each optimizer.
    int32_t optimizers; // Committed so far. It numbers them alike on all ranks.
};

// Drops a reference, and ends the world with its last.
void world_release(instep_world *world);

// For a world with `main_thread_only`.
instep_status world_check_thread(void);

// Fails if `world` is null or has failed before, or if this thread may not call MPI.
static inline instep_status world_check(const instep_world *world)
{
    if (!world) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the world is null");
    }
    TRY(device_check(world->device));
    return world->main_thread_only ? world_check_thread() : INSTEP_OK;
}

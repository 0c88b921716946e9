// Choosing a transport, and handing it work.
#include "collective/transport.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/fingerprint.h"
#include "base/log.h"
#include "base/text.h"
#include "collective/control.h"
#include "collective/mpi_calls.h"
#include "collective/watchdog.h"
#include "single/runtime/profiler/spans.h"
#include "single/runtime/stopwatch.h"
#include "single/update/sum_rows.h"

#include <inttypes.h>
#include <stdlib.h>

const exchange_shape exchange_shapes[] = {
    [ALL_REDUCE] = {"an all-reduce", "all-reduce", false, false},
    [REDUCE_SCATTER] = {"a reduce-scatter", "reduce-scatter", true, false},
    [ALL_GATHER] = {"an all-gather", "all-gather", false, true},
    [ALL_TO_ALL] = {"an all-to-all", "all-to-all", true, true},
    [BROADCAST] = {"a broadcast", "broadcast", false, false},
    [SWAP] = {"a swap of pieces", "swap", false, false},
    [MEETING] = {"the end of a step's reductions", "meeting", false, false},
};

static const transport self_transport = {.id = INSTEP_TRANSPORT_SELF};

static instep_status find_nccl(const transport **found)
{
#if INSTEP_HAS_NCCL
    *found = &nccl_transport;
    return library_load(&nccl_library);
#else
    (void)found;
    return FAIL(INSTEP_ERROR_UNAVAILABLE, "nccl.h was missing when instep was built");
#endif
}

static instep_status choose(instep_world *world, const transport **chosen)
{
    const instep_transport wanted = world->options.transport;
    const bool on_cuda = world->info.backend == INSTEP_BACKEND_CUDA;
    if (world->options.single_gpu == INSTEP_ON ||
        (wanted == INSTEP_TRANSPORT_AUTO && world->info.ranks == 1)) {
        *chosen = &self_transport;
        return INSTEP_OK;
    }
    if (wanted == INSTEP_TRANSPORT_NCCL && !on_cuda) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "the nccl transport needs the cuda backend, not %s",
                    instep_backend_name(world->info.backend));
    }
    if (on_cuda && wanted != INSTEP_TRANSPORT_MPI) {
        const instep_status status = control_agree(world, find_nccl(chosen));
        if (status != INSTEP_ERROR_UNAVAILABLE || wanted == INSTEP_TRANSPORT_NCCL) {
            return status;
        }
        if (world->info.rank == 0) {
            log_line(LOG_WARN, "using MPI through the host, which is slower than NCCL: %s",
                     instep_error_message());
        }
    }
    *chosen = &mpi_transport;
    return INSTEP_OK;
}

// ---- Connections

team team_of_one(instep_world *world)
{
    return (team){.world = world, .device = world->device, .log = &world->log, .ranks = 1};
}

static instep_status add_connection(instep_world *world, connection **added)
{
    TRY(NEW_ARRAY(*added, 1));
    **added = (connection){.communicator = MPI_COMM_NULL, .next = world->connections};
    world->connections = *added;
    return INSTEP_OK;
}

instep_status transport_connect(instep_world *world, int colour, int key, team *made)
{
    *made = team_of_one(world);
    TRY(control_agree(world, add_connection(world, &made->joined)));
    MPI_Comm *communicator = &made->joined->communicator;
    watchdog dog;
    watchdog_start(&dog, world, "MPI_Comm_split");
    TRY(watchdog_stop(&dog,
                      MPI_CALL(world, MPI_Comm_split, world->control, colour, key, communicator)));
    TRY(MPI_CALL(world, MPI_Comm_rank, *communicator, &made->rank));
    TRY(MPI_CALL(world, MPI_Comm_size, *communicator, &made->ranks));
    return control_agree(world, world->transport->open(made));
}

instep_status transport_open(instep_world *world)
{
    const transport *chosen = NULL;
    TRY(choose(world, &chosen));
    world->transport = chosen;
    world->info.transport = chosen->id;
    world->everyone = team_of_one(world);
    return chosen->open ? transport_connect(world, 0, world->info.rank, &world->everyone)
                        : INSTEP_OK;
}

void transport_close(instep_world *world)
{
    while (world->connections) {
        connection *closed = world->connections;
        world->connections = closed->next;
        if (closed->link) {
            world->transport->close(world, closed->link);
        }
        if (closed->communicator != MPI_COMM_NULL && !world->lost && mpi_is_running()) {
            MPI_Comm_free(&closed->communicator);
        }
        free(closed);
    }
}

// ---- Exchanges

static int place_of(const exchange *job, int rank)
{
    return job->places ? job->places[rank] : rank;
}

static int64_t bytes_of_part(const exchange *job, int rank)
{
    const int64_t rest = cut_size(&job->parts, place_of(job, rank)) - job->skipped;
    return smaller(larger(rest, 0), job->part_bytes);
}

static instep_memory part_in(const exchange *job, instep_memory side, int rank)
{
    const int64_t bytes = bytes_of_part(job, rank);
    const int64_t start = cut_edge(&job->parts, place_of(job, rank));
    return memory_part(side, bytes > 0 ? start + job->skipped : start, bytes);
}

instep_memory exchange_source(const team *among, const exchange *job, int rank)
{
    return exchange_shapes[job->kind].source_has_all_parts
               ? part_in(job, job->source, rank)
               : memory_part(job->source, 0, bytes_of_part(job, among->rank));
}

instep_memory exchange_target(const team *among, const exchange *job, int rank)
{
    if (job->kind == ALL_GATHER) {
        return part_in(job, job->target, rank);
    }
    const int64_t own = bytes_of_part(job, among->rank);
    return memory_part(job->target, job->kind == ALL_TO_ALL ? rank * own : 0, own);
}

static int64_t bytes_of_parts_but(const exchange *job, int left_out)
{
    if (!job->parts.marks) {
        return job->part_bytes * (job->parts.parts - 1);
    }
    int64_t bytes = 0;
    for (int rank = 0; rank < job->parts.parts; rank++) {
        bytes += rank == left_out ? 0 : bytes_of_part(job, rank);
    }
    return bytes;
}

int64_t exchange_ring_bytes(const team *among, const exchange *job)
{
    const int64_t others = among->ranks - 1;
    const int next = (among->rank + 1) % among->ranks;
    int64_t bytes = 0;
    switch (job->kind) {
    case ALL_REDUCE:
        return 2 * (job->part_bytes * others / among->ranks);
    case BROADCAST:
        return next == job->root ? 0 : job->part_bytes;
    case SWAP:
        for (int64_t i = 0; i < job->sent.starts[among->ranks]; i++) {
            bytes += job->sent.pieces[i].bytes;
        }
        return bytes;
    default:
        return bytes_of_parts_but(job, job->kind == ALL_GATHER ? next : among->rank);
    }
}

instep_status transport_check_capture(const team *among)
{
    return among->device->capture && among->world->transport->blocks
               ? FAIL(INSTEP_ERROR_UNSUPPORTED, "an exchange over MPI cannot go into a graph, as "
                                                "the host takes part in it; only NCCL's can")
               : INSTEP_OK;
}

// The ranks are out of step after any failure here, whatever its cause.
static instep_status run(const team *among, exchange job)
{
    TRY(transport_check_capture(among));
    if (job.parts.parts == 0) {
        job.parts = (cut){.length = job.part_bytes * among->ranks, .parts = among->ranks};
    }
    job.dtype = dtype_or(job.dtype, INSTEP_UINT8);
    const int64_t details[] = {job.kind, job.dtype, job.reduction, job.root};
    job.fingerprint ^= among->log->topic;
    for (int i = 0; i < COUNT_OF(details); i++) {
        job.fingerprint = fingerprint_add(job.fingerprint, details[i]);
    }
    const uint64_t with_size = fingerprint_add(job.fingerprint, job.part_bytes);
    among->log->history =
        fingerprint_add(among->log->history, among->has_own_sizes ? job.fingerprint : with_size);
    job.fingerprint = with_size;
    if (!among->joined) {
        return device_copy(among->device, exchange_source(among, &job, 0), job.target);
    }
    strncpy(job.name, exchange_shapes[job.kind].name, sizeof job.name - 1);
    if (among->log->step > 0) {
        APPEND_TEXT(job.name, " of step %" PRId64, among->log->step);
    }
    const bool has_parts = job.kind != SWAP && job.kind != MEETING;
    const bool has_work = has_parts ? job.part_bytes > 0 : among->ranks > 1;
    if (!has_work) {
        return INSTEP_OK;
    }
    const activity before = stopwatch_switch(among->device, ACTIVITY_HELD_UP);
    const instep_status status = world_lose(
        among->world,
        IN_SPAN(among->device,
                COLLECTIVE_SPAN(exchange_shapes[job.kind].label, exchange_ring_bytes(among, &job)),
                among->world->transport->run(among, &job)));
    stopwatch_switch(among->device, before);
    return status;
}

instep_status transport_reduce(const team *among, exchange_kind kind, instep_dtype dtype,
                               instep_reduction reduction, instep_memory source,
                               instep_memory target)
{
    return run(among, (exchange){.kind = kind,
                                 .dtype = dtype,
                                 .reduction = reduction,
                                 .part_bytes = target.bytes,
                                 .source = source,
                                 .target = target});
}

instep_status transport_all_gather(const team *among, instep_memory source, instep_memory target)
{
    return run(among, (exchange){.kind = ALL_GATHER,
                                 .part_bytes = source.bytes,
                                 .source = source,
                                 .target = target});
}

instep_status transport_all_to_all(const team *among, instep_memory source, instep_memory target)
{
    return run(among, (exchange){.kind = ALL_TO_ALL,
                                 .part_bytes = target.bytes / among->ranks,
                                 .source = source,
                                 .target = target});
}

instep_status transport_scatter_sums(const team *among, instep_dtype dtype, cut parts,
                                     instep_memory source, instep_memory target)
{
    return run(among, (exchange){.kind = REDUCE_SCATTER,
                                 .dtype = dtype,
                                 .reduction = INSTEP_SUM,
                                 .part_bytes = cut_largest(&parts),
                                 .source = source,
                                 .target = target,
                                 .parts = parts});
}

instep_status transport_gather_parts(const team *among, cut parts, instep_memory source,
                                     instep_memory target)
{
    return run(among, (exchange){.kind = ALL_GATHER,
                                 .part_bytes = cut_largest(&parts),
                                 .source = source,
                                 .target = target,
                                 .parts = parts});
}

instep_status transport_add_parts(const team *among, cut parts, const int32_t *places,
                                  instep_memory source, instep_memory room, part_sum sum)
{
    const int64_t size = instep_dtype_size(sum.dtype);
    const int64_t widening = instep_dtype_size(sum_type(sum.dtype)) / size;
    const int64_t width = room.bytes / size / among->ranks * size;
    const int64_t largest = cut_largest(&parts);
    exchange job = {.kind = ALL_TO_ALL, .source = source, .parts = parts, .places = places};
    for (; job.skipped < largest; job.skipped += width) {
        job.part_bytes = smaller(largest - job.skipped, width);
        const int64_t own = bytes_of_part(&job, among->rank);
        part_sum some = sum;
        some.target = memory_part(sum.target, own > 0 ? job.skipped * widening : 0, own * widening);
        job.target = memory_part(room, 0, own * among->ranks);
        job.sum = &some;
        TRY(run(among, job));
        TRY(some.is_done
                ? INSTEP_OK
                : sum_rows(among->device, sum.dtype, job.target, sum.keeps_target, some.target));
    }
    return INSTEP_OK;
}

instep_status transport_broadcast(const team *among, int root, instep_memory memory)
{
    return run(among, (exchange){.kind = BROADCAST,
                                 .root = root,
                                 .part_bytes = memory.bytes,
                                 .source = memory,
                                 .target = memory});
}

instep_status transport_swap(const team *among, uint64_t plan, piece_list sent, piece_list received)
{
    return run(among,
               (exchange){.kind = SWAP, .sent = sent, .received = received, .fingerprint = plan});
}

instep_status transport_meet(const team *among)
{
    return among->world->transport->blocks ? run(among, (exchange){.kind = MEETING}) : INSTEP_OK;
}

// Collectives over MPI, for any device. Data passes through pinned memory a chunk at a time: while
// MPI works on one chunk, the device downloads the next and uploads the last.
//
// A chunk takes the same columns of every part. That keeps each call far below MPI's 2 GiB limit,
// and makes working in place safe. The CPU backend is staged too, so that a collective that timed
// out never holds on to the caller's memory.
#include "base/arithmetic.h"
#include "base/array.h"
#include "collective/mpi_calls.h"
#include "collective/transport.h"

#include <stdlib.h>

enum { LANES = 2 };

typedef struct lane {
    char *outgoing;
    char *incoming;
    void *downloaded; // An event.
} lane;

typedef struct mpi_link {
    MPI_Comm communicator;
    pinned_memory staging;
    lane lanes[LANES];
} mpi_link;

typedef struct chunk {
    lane *lane;
    int64_t offset; // Within each part.
    int64_t bytes;  // Of each part.
} chunk;

static instep_status mpi_open(instep_world *world)
{
    MPI_Comm communicator = MPI_COMM_NULL;
    TRY(mpi_duplicate(world, world->control, &communicator));
    mpi_link *link = NULL;
    TRY(NEW_ARRAY(link, 1));
    world->link = link;
    link->communicator = communicator;
    // A chunk holds at least one element for every rank.
    const int64_t widest = sizeof(double);
    const int64_t chunk_bytes = larger(world->options.message_bytes, world->info.ranks * widest);
    const int64_t stride = round_up(chunk_bytes, 4 * KIB);
    TRY(device_pin(world->device, stride * 2 * LANES, &link->staging));
    for (int64_t i = 0; i < LANES; i++) {
        link->lanes[i].outgoing = (char *)link->staging.data + 2 * i * stride;
        link->lanes[i].incoming = link->lanes[i].outgoing + stride;
    }
    return INSTEP_OK;
}

static void mpi_close(instep_world *world)
{
    mpi_link *link = world->link;
    if (!world->lost) {
        device_unpin(world->device, link->staging);
    }
    if (!world->lost && mpi_is_running()) {
        MPI_Comm_free(&link->communicator);
    }
    for (int i = 0; i < LANES; i++) {
        device_forget(world->device, link->lanes[i].downloaded);
    }
    free(link);
}

static int source_parts(const instep_world *world, const exchange *job)
{
    if (job->kind == BROADCAST) {
        return world->info.rank == job->root;
    }
    return exchange_shapes[job->kind].source_has_all_parts ? world->info.ranks : 1;
}

static int target_parts(const instep_world *world, const exchange *job)
{
    if (job->kind == BROADCAST) {
        return world->info.rank != job->root;
    }
    return exchange_shapes[job->kind].target_has_all_parts ? world->info.ranks : 1;
}

static instep_status download(instep_world *world, const exchange *job, chunk piece)
{
    for (int part = 0; part < source_parts(world, job); part++) {
        const int64_t offset = part * job->source_stride + piece.offset;
        TRY(device_download(world->device, memory_part(job->source, offset, piece.bytes),
                            piece.lane->outgoing + part * piece.bytes));
    }
    // The stream is in order, so this also says that the lane's last upload is done.
    return device_record(world->device, &piece.lane->downloaded);
}

static instep_status upload(instep_world *world, const exchange *job, chunk piece)
{
    for (int part = 0; part < target_parts(world, job); part++) {
        const int64_t offset = part * job->part_bytes + piece.offset;
        TRY(device_upload(world->device, piece.lane->incoming + part * piece.bytes,
                          memory_part(job->target, offset, piece.bytes)));
    }
    return INSTEP_OK;
}

static instep_status start(instep_world *world, const exchange *job, chunk piece,
                           MPI_Request *request)
{
    MPI_Comm ranks = ((mpi_link *)world->link)->communicator;
    MPI_Datatype type = mpi_type(job->dtype);
    MPI_Op operation = mpi_operation(job->reduction);
    const int count = (int)(piece.bytes / instep_dtype_size(job->dtype));
    char *out = piece.lane->outgoing;
    char *in = piece.lane->incoming;
    switch (job->kind) {
    case ALL_REDUCE:
        return MPI_CALL(world, MPI_Iallreduce, out, in, count, type, operation, ranks, request);
    case REDUCE_SCATTER:
        return MPI_CALL(world, MPI_Ireduce_scatter_block, out, in, count, type, operation, ranks,
                        request);
    case ALL_GATHER:
        return MPI_CALL(world, MPI_Iallgather, out, count, type, in, count, type, ranks, request);
    case ALL_TO_ALL:
        return MPI_CALL(world, MPI_Ialltoall, out, count, type, in, count, type, ranks, request);
    default:
        return MPI_CALL(world, MPI_Ibcast, world->info.rank == job->root ? out : in, count, type,
                        job->root, ranks, request);
    }
}

static chunk chunk_at(const instep_world *world, const exchange *job, int64_t index)
{
    mpi_link *link = world->link;
    const int64_t parts = larger(source_parts(world, job), target_parts(world, job));
    const int64_t element = instep_dtype_size(job->dtype);
    const int64_t width = larger(world->options.message_bytes / parts / element, 1) * element;
    const int64_t offset = index * width;
    return (chunk){&link->lanes[index % LANES], offset, smaller(width, job->part_bytes - offset)};
}

static instep_status mpi_run(instep_world *world, const exchange *job)
{
    chunk piece = chunk_at(world, job, 0);
    TRY(download(world, job, piece));
    TRY(mpi_meet(world, ((mpi_link *)world->link)->communicator, exchange_shapes[job->kind].name,
                 job->fingerprint));
    for (int64_t index = 1; piece.bytes > 0; index++) {
        const chunk next = chunk_at(world, job, index);
        if (next.bytes > 0) {
            TRY(download(world, job, next));
        }
        TRY(device_wait(world->device, piece.lane->downloaded));
        MPI_Request request = MPI_REQUEST_NULL;
        TRY(start(world, job, piece, &request));
        TRY(mpi_wait(world, exchange_shapes[job->kind].name, &request));
        TRY(upload(world, job, piece));
        piece = next;
    }
    return INSTEP_OK;
}

const transport mpi_transport = {INSTEP_TRANSPORT_MPI, mpi_open, mpi_close, mpi_run};

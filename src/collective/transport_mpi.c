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
    int64_t lane_bytes; // Each way.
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
    link->lane_bytes = larger(world->options.message_bytes, world->info.ranks * widest);
    const int64_t stride = round_up(link->lane_bytes, 4 * KIB);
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

// ---- Collectives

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

static instep_status meet(instep_world *world, const exchange *job)
{
    return mpi_meet(world, ((mpi_link *)world->link)->communicator, exchange_shapes[job->kind].name,
                    job->fingerprint);
}

static instep_status run_collective(instep_world *world, const exchange *job)
{
    chunk piece = chunk_at(world, job, 0);
    TRY(download(world, job, piece));
    TRY(meet(world, job));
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

// ---- Swaps

// The pieces for one rank, or from it, as a single run of bytes.
typedef struct flow {
    int peer;
    const instep_memory *piece; // The one that is under way.
    int64_t offset;             // Within that.
    int64_t bytes_left;
} flow;

static flow flow_with(piece_list list, int peer)
{
    flow made = {.peer = peer, .piece = list.pieces + list.starts[peer]};
    for (int64_t i = list.starts[peer]; i < list.starts[peer + 1]; i++) {
        made.bytes_left += list.pieces[i].bytes;
    }
    return made;
}

// The next range, of at most `most` bytes.
static instep_memory flow_take(flow *from, int64_t most)
{
    const int64_t bytes = smaller(most, from->piece->bytes - from->offset);
    const instep_memory taken = memory_part(*from->piece, from->offset, bytes);
    from->offset += bytes;
    from->bytes_left -= bytes;
    if (from->offset == from->piece->bytes) {
        from->piece++;
        from->offset = 0;
    }
    return taken;
}

static instep_status swap_chunk(instep_world *world, flow *out, flow *in)
{
    mpi_link *link = world->link;
    lane *staging = link->lanes;
    const int out_bytes = (int)smaller(out->bytes_left, link->lane_bytes);
    const int in_bytes = (int)smaller(in->bytes_left, link->lane_bytes);
    for (int64_t done = 0; done < out_bytes;) {
        const instep_memory range = flow_take(out, out_bytes - done);
        TRY(device_download(world->device, range, staging->outgoing + done));
        done += range.bytes;
    }
    TRY(device_record(world->device, &staging->downloaded));
    TRY(device_wait(world->device, staging->downloaded));

    MPI_Request receiving = MPI_REQUEST_NULL;
    MPI_Request sending = MPI_REQUEST_NULL;
    TRY(MPI_CALL(world, MPI_Irecv, staging->incoming, in_bytes, MPI_BYTE,
                 in_bytes > 0 ? in->peer : MPI_PROC_NULL, 0, link->communicator, &receiving));
    TRY(MPI_CALL(world, MPI_Isend, staging->outgoing, out_bytes, MPI_BYTE,
                 out_bytes > 0 ? out->peer : MPI_PROC_NULL, 0, link->communicator, &sending));
    TRY(mpi_wait(world, exchange_shapes[SWAP].name, &receiving));
    TRY(mpi_wait(world, exchange_shapes[SWAP].name, &sending));

    for (int64_t done = 0; done < in_bytes;) {
        const instep_memory range = flow_take(in, in_bytes - done);
        TRY(device_upload(world->device, staging->incoming + done, range));
        done += range.bytes;
    }
    return INSTEP_OK;
}

// Both ends of a message come to it at the same distance and chunk, so no ranks wait in a circle.
static instep_status run_swap(instep_world *world, const exchange *job)
{
    TRY(meet(world, job));
    const int ranks = world->info.ranks;
    for (int distance = 1; distance < ranks; distance++) {
        flow out = flow_with(job->sent, (world->info.rank + distance) % ranks);
        flow in = flow_with(job->received, (world->info.rank + ranks - distance) % ranks);
        while (out.bytes_left > 0 || in.bytes_left > 0) {
            TRY(swap_chunk(world, &out, &in));
        }
    }
    return INSTEP_OK;
}

static instep_status mpi_run(instep_world *world, const exchange *job)
{
    return job->kind == SWAP ? run_swap(world, job) : run_collective(world, job);
}

const transport mpi_transport = {INSTEP_TRANSPORT_MPI, mpi_open, mpi_close, mpi_run};

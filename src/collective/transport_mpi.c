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
    pinned_memory staging;
    lane lanes[LANES];
    int64_t lane_bytes; // Each way.
} mpi_link;

typedef struct chunk {
    lane *lane;
    int64_t offset; // Within each part.
    int64_t bytes;  // Of each part.
} chunk;

static instep_status mpi_open(const team *among)
{
    mpi_link *link = NULL;
    TRY(NEW_ARRAY(link, 1));
    among->joined->link = link;
    // A chunk holds at least one element for every rank.
    const int64_t widest = sizeof(double);
    link->lane_bytes = larger(among->world->options.message_bytes, among->ranks * widest);
    const int64_t stride = round_up(link->lane_bytes, 4 * KIB);
    TRY(device_pin(among->device, stride * 2 * LANES, &link->staging));
    for (int64_t i = 0; i < LANES; i++) {
        link->lanes[i].outgoing = (char *)link->staging.data + 2 * i * stride;
        link->lanes[i].incoming = link->lanes[i].outgoing + stride;
    }
    return INSTEP_OK;
}

static void mpi_close(instep_world *world, void *opened)
{
    mpi_link *link = opened;
    if (!world->lost) {
        device_unpin(world->device, link->staging);
    }
    for (int i = 0; i < LANES; i++) {
        device_forget(world->device, link->lanes[i].downloaded);
    }
    free(link);
}

// ---- Collectives

static int source_parts(const team *among, const exchange *job)
{
    if (job->kind == BROADCAST) {
        return among->rank == job->root;
    }
    return exchange_shapes[job->kind].source_has_all_parts ? among->ranks : 1;
}

static int target_parts(const team *among, const exchange *job)
{
    if (job->kind == BROADCAST) {
        return among->rank != job->root;
    }
    return exchange_shapes[job->kind].target_has_all_parts ? among->ranks : 1;
}

static instep_status download(const team *among, const exchange *job, chunk piece)
{
    for (int part = 0; part < source_parts(among, job); part++) {
        const int64_t offset = exchange_source_offset(job, part) + piece.offset;
        TRY(device_download(among->device, memory_part(job->source, offset, piece.bytes),
                            piece.lane->outgoing + part * piece.bytes));
    }
    // The stream is in order, so this also says that the lane's last upload is done.
    return device_record(among->device, &piece.lane->downloaded);
}

static instep_status upload(const team *among, const exchange *job, chunk piece)
{
    for (int part = 0; part < target_parts(among, job); part++) {
        const int64_t offset = part * job->part_bytes + piece.offset;
        TRY(device_upload(among->device, piece.lane->incoming + part * piece.bytes,
                          memory_part(job->target, offset, piece.bytes)));
    }
    return INSTEP_OK;
}

static instep_status start(const team *among, const exchange *job, chunk piece,
                           MPI_Request *request)
{
    MPI_Comm ranks = among->joined->communicator;
    MPI_Datatype type = mpi_type(job->dtype);
    MPI_Op operation = mpi_operation(job->reduction);
    const int count = (int)(piece.bytes / instep_dtype_size(job->dtype));
    char *out = piece.lane->outgoing;
    char *in = piece.lane->incoming;
    switch (job->kind) {
    case ALL_REDUCE:
        return MPI_CALL(among->world, MPI_Iallreduce, out, in, count, type, operation, ranks,
                        request);
    case REDUCE_SCATTER:
        return MPI_CALL(among->world, MPI_Ireduce_scatter_block, out, in, count, type, operation,
                        ranks, request);
    case ALL_GATHER:
        return MPI_CALL(among->world, MPI_Iallgather, out, count, type, in, count, type, ranks,
                        request);
    case ALL_TO_ALL:
        return MPI_CALL(among->world, MPI_Ialltoall, out, count, type, in, count, type, ranks,
                        request);
    default:
        return MPI_CALL(among->world, MPI_Ibcast, among->rank == job->root ? out : in, count, type,
                        job->root, ranks, request);
    }
}

static chunk chunk_at(const team *among, const exchange *job, int64_t index)
{
    mpi_link *link = among->joined->link;
    const int64_t parts = larger(source_parts(among, job), target_parts(among, job));
    const int64_t element = instep_dtype_size(job->dtype);
    const int64_t width =
        larger(among->world->options.message_bytes / parts / element, 1) * element;
    const int64_t offset = index * width;
    return (chunk){&link->lanes[index % LANES], offset, smaller(width, job->part_bytes - offset)};
}

static instep_status meet(const team *among, const exchange *job)
{
    return mpi_meet(among->world, among->joined->communicator, job->name, job->fingerprint);
}

static instep_status run_collective(const team *among, const exchange *job)
{
    chunk piece = chunk_at(among, job, 0);
    TRY(download(among, job, piece));
    TRY(meet(among, job));
    for (int64_t index = 1; piece.bytes > 0; index++) {
        const chunk next = chunk_at(among, job, index);
        if (next.bytes > 0) {
            TRY(download(among, job, next));
        }
        TRY(device_wait(among->device, piece.lane->downloaded));
        MPI_Request request = MPI_REQUEST_NULL;
        TRY(start(among, job, piece, &request));
        TRY(mpi_wait(among->world, job->name, &request));
        TRY(upload(among, job, piece));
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

static instep_status swap_chunk(const team *among, flow *out, flow *in)
{
    mpi_link *link = among->joined->link;
    lane *staging = link->lanes;
    const int out_bytes = (int)smaller(out->bytes_left, link->lane_bytes);
    const int in_bytes = (int)smaller(in->bytes_left, link->lane_bytes);
    for (int64_t done = 0; done < out_bytes;) {
        const instep_memory range = flow_take(out, out_bytes - done);
        TRY(device_download(among->device, range, staging->outgoing + done));
        done += range.bytes;
    }
    TRY(device_record(among->device, &staging->downloaded));
    TRY(device_wait(among->device, staging->downloaded));

    MPI_Request receiving = MPI_REQUEST_NULL;
    MPI_Request sending = MPI_REQUEST_NULL;
    TRY(MPI_CALL(among->world, MPI_Irecv, staging->incoming, in_bytes, MPI_BYTE,
                 in_bytes > 0 ? in->peer : MPI_PROC_NULL, 0, among->joined->communicator,
                 &receiving));
    TRY(MPI_CALL(among->world, MPI_Isend, staging->outgoing, out_bytes, MPI_BYTE,
                 out_bytes > 0 ? out->peer : MPI_PROC_NULL, 0, among->joined->communicator,
                 &sending));
    TRY(mpi_wait(among->world, exchange_shapes[SWAP].name, &receiving));
    TRY(mpi_wait(among->world, exchange_shapes[SWAP].name, &sending));

    for (int64_t done = 0; done < in_bytes;) {
        const instep_memory range = flow_take(in, in_bytes - done);
        TRY(device_upload(among->device, staging->incoming + done, range));
        done += range.bytes;
    }
    return INSTEP_OK;
}

// Both ends of a message come to it at the same distance and chunk, so no ranks wait in a circle.
static instep_status run_swap(const team *among, const exchange *job)
{
    TRY(meet(among, job));
    const int ranks = among->ranks;
    for (int distance = 1; distance < ranks; distance++) {
        flow out = flow_with(job->sent, (among->rank + distance) % ranks);
        flow in = flow_with(job->received, (among->rank + ranks - distance) % ranks);
        while (out.bytes_left > 0 || in.bytes_left > 0) {
            TRY(swap_chunk(among, &out, &in));
        }
    }
    return INSTEP_OK;
}

static instep_status mpi_run(const team *among, const exchange *job)
{
    if (job->kind == MEETING) {
        return meet(among, job);
    }
    return job->kind == SWAP ? run_swap(among, job) : run_collective(among, job);
}

const transport mpi_transport = {INSTEP_TRANSPORT_MPI, true, mpi_open, mpi_close, mpi_run};

// Choosing a transport, and handing it work.
#include "collective/transport.h"

#include "base/arithmetic.h"
#include "base/fingerprint.h"
#include "base/log.h"
#include "collective/control.h"
#include "collective/mpi_calls.h"

const exchange_shape exchange_shapes[] = {
    [ALL_REDUCE] = {"an all-reduce", false, false},
    [REDUCE_SCATTER] = {"a reduce-scatter", true, false},
    [ALL_GATHER] = {"an all-gather", false, true},
    [ALL_TO_ALL] = {"an all-to-all", true, true},
    [BROADCAST] = {"a broadcast", false, false},
    [SWAP] = {"a swap of pieces", false, false},
};

// In a world of one, every collective is a copy.
static instep_status self_run(instep_world *world, const exchange *job)
{
    return device_copy(world->device, memory_part(job->source, 0, job->part_bytes), job->target);
}

static const transport self_transport = {.id = INSTEP_TRANSPORT_SELF, .run = self_run};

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

instep_status transport_open(instep_world *world)
{
    const transport *chosen = NULL;
    TRY(choose(world, &chosen));
    world->transport = chosen;
    world->info.transport = chosen->id;
    return chosen->open ? control_agree(world, chosen->open(world)) : INSTEP_OK;
}

void transport_close(instep_world *world)
{
    if (world->link) {
        world->transport->close(world);
    }
}

// The ranks are out of step after any failure here, whatever its cause.
static instep_status run(instep_world *world, exchange job)
{
    if (job.source_stride == 0) {
        job.source_stride = job.part_bytes;
    }
    job.dtype = dtype_or(job.dtype, INSTEP_UINT8);
    const int64_t details[] = {job.kind, job.dtype, job.reduction, job.root, job.part_bytes};
    job.fingerprint ^= world->topic;
    for (int i = 0; i < COUNT_OF(details); i++) {
        job.fingerprint = fingerprint_add(job.fingerprint, details[i]);
    }
    world->history = fingerprint_add(world->history, job.fingerprint);
    const bool has_work = job.kind == SWAP ? world->info.ranks > 1 : job.part_bytes > 0;
    return has_work ? world_lose(world, world->transport->run(world, &job)) : INSTEP_OK;
}

instep_status transport_reduce(instep_world *world, exchange_kind kind, instep_dtype dtype,
                               instep_reduction reduction, instep_memory source,
                               instep_memory target)
{
    return run(world, (exchange){.kind = kind,
                                 .dtype = dtype,
                                 .reduction = reduction,
                                 .part_bytes = target.bytes,
                                 .source = source,
                                 .target = target});
}

instep_status transport_all_gather(instep_world *world, instep_memory source, instep_memory target)
{
    return run(world, (exchange){.kind = ALL_GATHER,
                                 .part_bytes = source.bytes,
                                 .source = source,
                                 .target = target});
}

instep_status transport_all_to_all(instep_world *world, instep_memory source, int64_t source_stride,
                                   instep_memory target)
{
    return run(world, (exchange){.kind = ALL_TO_ALL,
                                 .part_bytes = target.bytes / world->info.ranks,
                                 .source = source,
                                 .target = target,
                                 .source_stride = source_stride});
}

instep_status transport_broadcast(instep_world *world, int root, instep_memory memory)
{
    return run(world, (exchange){.kind = BROADCAST,
                                 .root = root,
                                 .part_bytes = memory.bytes,
                                 .source = memory,
                                 .target = memory});
}

instep_status transport_swap(instep_world *world, uint64_t plan, piece_list sent,
                             piece_list received)
{
    return run(world,
               (exchange){.kind = SWAP, .sent = sent, .received = received, .fingerprint = plan});
}

instep_memory own_part(const instep_world *world, instep_memory whole)
{
    const int64_t bytes = whole.bytes / world->info.ranks;
    return memory_part(whole, world->info.rank * bytes, bytes);
}

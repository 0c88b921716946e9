#include "collective/parts.h"

#include "base/arithmetic.h"
#include "collective/mpi_calls.h"

// ---- Parts

static int64_t start_of_share(const team *among, const exchange *job, int part)
{
    const int64_t element = instep_dtype_size(job->dtype);
    const int64_t count = job->part_bytes / element;
    return (count / among->ranks * part + smaller(part, count % among->ranks)) * element;
}

int64_t longest_part(const team *among, const exchange *job)
{
    return job->kind == ALL_REDUCE ? start_of_share(among, job, 1) : job->part_bytes;
}

int64_t whole_elements(const exchange *job, int64_t room)
{
    const int64_t element = instep_dtype_size(job->dtype);
    return larger(room / element, 1) * element;
}

static instep_memory share_of(const team *among, const exchange *job, instep_memory side, int part)
{
    const int64_t start = start_of_share(among, job, part);
    return memory_part(side, start, start_of_share(among, job, part + 1) - start);
}

static instep_memory columns_of(instep_memory part, columns wanted)
{
    const int64_t offset = smaller(wanted.offset, part.bytes);
    return memory_part(part, offset, smaller(wanted.bytes, part.bytes - offset));
}

instep_memory source_columns(const team *among, const exchange *job, int part, columns wanted)
{
    return columns_of(job->kind == ALL_REDUCE ? share_of(among, job, job->source, part)
                                              : exchange_source(among, job, part),
                      wanted);
}

instep_memory target_columns(const team *among, const exchange *job, int part, columns wanted)
{
    return columns_of(job->kind == ALL_REDUCE ? share_of(among, job, job->target, part)
                                              : exchange_target(among, job, part),
                      wanted);
}

instep_status copy_own_part(const team *among, const exchange *job)
{
    if (!exchange_shapes[job->kind].target_has_all_parts) {
        return INSTEP_OK;
    }
    return device_copy(among->device, exchange_source(among, job, among->rank),
                       exchange_target(among, job, among->rank));
}

instep_status combine(const team *among, const exchange *job, const void *operand, void *result,
                      int64_t bytes)
{
    const int count = (int)(bytes / instep_dtype_size(job->dtype));
    return MPI_CALL(among->world, MPI_Reduce_local, operand, result, count, mpi_type(job->dtype),
                    mpi_operation(job->reduction));
}

// ---- Flows

static flow flow_of_pieces(piece_list list, int peer)
{
    flow made = {.later = list.pieces + list.starts[peer]};
    for (int64_t i = list.starts[peer]; i < list.starts[peer + 1]; i++) {
        made.bytes += list.pieces[i].bytes;
    }
    return made;
}

static flow flow_of_range(instep_memory range)
{
    return (flow){.current = range, .bytes = range.bytes};
}

flow flow_to(const team *among, const exchange *job, int peer)
{
    return job->kind == SWAP ? flow_of_pieces(job->sent, peer)
                             : flow_of_range(exchange_source(among, job, peer));
}

flow flow_from(const team *among, const exchange *job, int peer)
{
    return job->kind == SWAP ? flow_of_pieces(job->received, peer)
                             : flow_of_range(exchange_target(among, job, peer));
}

// The next range, of at most `most` bytes.
static instep_memory flow_take(flow *from, int64_t most)
{
    if (from->current.bytes == 0) {
        from->current = *from->later++;
    }
    const instep_memory taken = memory_part(from->current, 0, smaller(most, from->current.bytes));
    from->current = memory_part(from->current, taken.bytes, from->current.bytes - taken.bytes);
    from->bytes -= taken.bytes;
    return taken;
}

flow flow_split(flow *whole, int64_t most)
{
    flow front = *whole;
    front.bytes = smaller(most, whole->bytes);
    for (int64_t left = front.bytes; left > 0;) {
        left -= flow_take(whole, left).bytes;
    }
    return front;
}

instep_status flow_download(instep_device *device, flow source, char *target)
{
    while (source.bytes > 0) {
        const instep_memory range = flow_take(&source, source.bytes);
        TRY(device_download(device, range, target));
        target += range.bytes;
    }
    return INSTEP_OK;
}

instep_status flow_upload(instep_device *device, const char *source, flow target)
{
    while (target.bytes > 0) {
        const instep_memory range = flow_take(&target, target.bytes);
        TRY(device_upload(device, source, range));
        source += range.bytes;
    }
    return INSTEP_OK;
}

#include "collective/control.h"

#include "base/arithmetic.h"
#include "base/fingerprint.h"
#include "collective/mpi_calls.h"
#include "single/runtime/stopwatch.h"

#include <string.h>

// This is where an exchange waits for late ranks. During start-up there is no device yet.
static instep_status meet(instep_world *world, MPI_Comm ranks, const char *operation,
                          uint64_t details)
{
    const activity before = stopwatch_switch(world->device, ACTIVITY_HELD_UP);
    const instep_status status = mpi_meet(world, ranks, operation, details);
    stopwatch_switch(world->device, before);
    return status;
}

instep_status control_broadcast(instep_world *world, const char *operation, int root, int64_t bytes,
                                void *data)
{
    return control_broadcast_among(world, operation, world->control, root, bytes, data);
}

instep_status control_broadcast_among(instep_world *world, const char *operation, MPI_Comm ranks,
                                      int root, int64_t bytes, void *data)
{
    if (!world_has_company(world)) {
        return INSTEP_OK;
    }
    TRY(meet(world, ranks, operation, fingerprint_add(bytes, root)));
    int rank = 0;
    TRY(MPI_CALL(world, MPI_Comm_rank, ranks, &rank));
    for (int64_t done = 0; done < bytes; done += CONTROL_SCRATCH_BYTES) {
        const int length = (int)smaller(bytes - done, CONTROL_SCRATCH_BYTES);
        if (rank == root) {
            memcpy(world->scratch, (char *)data + done, length);
        }
        MPI_Request request = MPI_REQUEST_NULL;
        TRY(MPI_CALL(world, MPI_Ibcast, world->scratch, length, MPI_BYTE, root, ranks, &request));
        TRY(mpi_wait(world, operation, &request));
        memcpy((char *)data + done, world->scratch, length);
    }
    return INSTEP_OK;
}

instep_status control_all_gather(instep_world *world, const char *operation, MPI_Comm ranks,
                                 int64_t bytes, const void *source, void *target)
{
    if (!world_has_company(world)) {
        const int count = ranks == world->control ? world->info.ranks : world->info.local_ranks;
        for (int rank = 0; rank < count; rank++) {
            memmove((char *)target + rank * bytes, source, (size_t)bytes);
        }
        return INSTEP_OK;
    }
    TRY(meet(world, ranks, operation, bytes));
    int rank = 0;
    int count = 0;
    TRY(MPI_CALL(world, MPI_Comm_rank, ranks, &rank));
    TRY(MPI_CALL(world, MPI_Comm_size, ranks, &count));
    const int64_t most = CONTROL_SCRATCH_BYTES / count;
    for (int64_t done = 0; done < bytes; done += most) {
        const int64_t length = smaller(bytes - done, most);
        memcpy(world->scratch + rank * length, (const char *)source + done, length);
        MPI_Request request = MPI_REQUEST_NULL;
        TRY(MPI_CALL(world, MPI_Iallgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, world->scratch,
                     (int)length, MPI_BYTE, ranks, &request));
        TRY(mpi_wait(world, operation, &request));
        for (int64_t other = 0; other < count; other++) {
            memcpy((char *)target + other * bytes + done, world->scratch + other * length, length);
        }
    }
    return INSTEP_OK;
}

instep_status control_all_reduce(instep_world *world, const char *operation,
                                 instep_reduction reduction, int64_t count, double *values)
{
    if (!world_has_company(world)) {
        return INSTEP_OK;
    }
    TRY(meet(world, world->control, operation, fingerprint_add(count, reduction)));
    const int64_t most = CONTROL_SCRATCH_BYTES / sizeof *values;
    for (int64_t done = 0; done < count; done += most) {
        const int length = (int)smaller(count - done, most);
        memcpy(world->scratch, values + done, length * sizeof *values);
        MPI_Request request = MPI_REQUEST_NULL;
        TRY(MPI_CALL(world, MPI_Iallreduce, MPI_IN_PLACE, world->scratch, length, MPI_DOUBLE,
                     mpi_operation(reduction), world->control, &request));
        TRY(mpi_wait(world, operation, &request));
        memcpy(values + done, world->scratch, length * sizeof *values);
    }
    return INSTEP_OK;
}

static instep_status agree(instep_world *world, const char *operation, instep_status status,
                           int32_t order)
{
    // A rank that has lost the others cannot tell them. The roll call does.
    if (!world_has_company(world) || (world->lost && status != INSTEP_OK)) {
        return status;
    }
    failure agreed = {0};
    if (status != INSTEP_OK) {
        set_error_message("rank %d on %s: %s", world->info.rank, world->info.host,
                          instep_error_message());
        failure_keep(&agreed, status);
    }
    // Order and rank together have at most 51 bits, so a double holds them exactly.
    const double none = 0x1p52;
    double first = status == INSTEP_OK ? none : (double)order * MAX_RANKS + world->info.rank;
    TRY(control_all_reduce(world, operation, INSTEP_MIN, 1, &first));
    if (first == none) {
        return INSTEP_OK;
    }
    TRY(control_broadcast(world, operation, (int)((int64_t)first % MAX_RANKS), sizeof agreed,
                          &agreed));
    return failure_raise(&agreed);
}

instep_status control_agree_in(instep_world *world, const char *operation, instep_status status)
{
    return agree(world, operation, status, 0);
}

instep_status control_agree_on_first(instep_world *world, instep_status status, int32_t order)
{
    return agree(world, world->subject ? world->subject : "an agreement on errors", status, order);
}

instep_status control_agree(instep_world *world, instep_status status)
{
    return control_agree_on_first(world, status, 0);
}

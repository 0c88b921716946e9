#include "collective/mpi_calls.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/fingerprint.h"

#include <math.h>
#include <stdlib.h>

bool mpi_is_running(void)
{
    int started = 0;
    int ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started && !ended;
}

instep_status world_lose(instep_world *world, instep_status status)
{
    if (status != INSTEP_OK) {
        if (world->device) {
            device_fail(world->device, status);
        }
        world->lost = true;
    }
    return status;
}

instep_status world_check_deadline(instep_world *world, const char *operation,
                                   double seconds_waited)
{
    // Drivers and NCCL take a while to start, however short the deadline for a step is.
    const double start_up_seconds = 300;
    const double limit =
        fmax(world->options.timeout_seconds, world->is_connecting ? start_up_seconds : 0);
    if (seconds_waited <= limit) {
        return INSTEP_OK;
    }
    return world_lose(world,
                      FAIL(INSTEP_ERROR_TIMEOUT,
                           "rank %d on %s waited %g s for the other ranks in %s: one has stopped, "
                           "or is in another call (INSTEP_TIMEOUT sets the limit)",
                           world->info.rank, world->info.host, limit, operation));
}

instep_status mpi_check(instep_world *world, const char *function, int result)
{
    if (result == MPI_SUCCESS) {
        return INSTEP_OK;
    }
    char reason[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(result, reason, &length);
    return world_lose(world, FAIL(INSTEP_ERROR_TRANSPORT, "%s failed on rank %d (%s): %s", function,
                                  world->info.rank, world->info.host, reason));
}

static instep_status check_not_lost(const instep_world *world, const char *operation)
{
    if (!world->lost) {
        return INSTEP_OK;
    }
    TRY(world->device ? device_check(world->device) : INSTEP_OK);
    return FAIL(INSTEP_ERROR_TRANSPORT,
                "%s is not possible: an earlier exchange between the ranks failed", operation);
}

instep_status mpi_wait(instep_world *world, const char *operation, MPI_Request *request)
{
    const double start = clock_seconds();
    for (;;) {
        int done = 0;
        TRY(MPI_CALL(world, MPI_Test, request, &done, MPI_STATUS_IGNORE));
        if (done) {
            return INSTEP_OK;
        }
        // Another thread may have failed meanwhile.
        TRY(check_not_lost(world, operation));
        const double waited = clock_seconds() - start;
        TRY(world_check_deadline(world, operation, waited));
        clock_pause(waited);
    }
}

instep_status mpi_meet(instep_world *world, MPI_Comm ranks, const char *operation, uint64_t details)
{
    TRY(check_not_lost(world, operation));
    uint64_t mine = fingerprint_add(0, details);
    for (const char *letter = operation; *letter; letter++) {
        mine = fingerprint_add(mine, (uint64_t)*letter);
    }
    // Every bit is set in one of the two results only if it is the same on all ranks.
    uint64_t *common = NULL;
    TRY(world_lose(world, NEW_ARRAY(common, 2)));
    common[0] = mine;
    common[1] = ~mine;
    MPI_Request request = MPI_REQUEST_NULL;
    TRY(MPI_CALL(world, MPI_Iallreduce, MPI_IN_PLACE, common, 2, MPI_UINT64_T, MPI_BAND, ranks,
                 &request));
    TRY(mpi_wait(world, operation, &request));
    const bool are_alike = (common[0] | common[1]) == UINT64_MAX;
    free(common);
    if (are_alike) {
        return INSTEP_OK;
    }
    return world_lose(world, FAIL(INSTEP_ERROR_MISMATCH,
                                  "rank %d on %s is in %s, but another rank is in a different "
                                  "collective call, or gave it other sizes",
                                  world->info.rank, world->info.host, operation));
}

instep_status mpi_duplicate(instep_world *world, MPI_Comm original, MPI_Comm *copy)
{
    MPI_Comm *pending = (MPI_Comm *)world->scratch;
    MPI_Request request = MPI_REQUEST_NULL;
    TRY(MPI_CALL(world, MPI_Comm_idup, original, pending, &request));
    TRY(mpi_wait(world, "start-up", &request));
    *copy = *pending;
    return MPI_CALL(world, MPI_Comm_set_errhandler, *copy, MPI_ERRORS_RETURN);
}

MPI_Datatype mpi_type(instep_dtype dtype)
{
    switch (dtype) {
    case INSTEP_FP32:
        return MPI_FLOAT;
    case INSTEP_FP64:
        return MPI_DOUBLE;
    case INSTEP_INT32:
        return MPI_INT32_T;
    case INSTEP_INT64:
        return MPI_INT64_T;
    default:
        return MPI_BYTE;
    }
}

MPI_Op mpi_operation(instep_reduction reduction)
{
    switch (reduction) {
    case INSTEP_MIN:
        return MPI_MIN;
    case INSTEP_MAX:
        return MPI_MAX;
    default:
        return MPI_SUM;
    }
}

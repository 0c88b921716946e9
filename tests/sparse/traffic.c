// Stands between the library and MPI, by MPI's profiling interface.
#include "sparse/traffic.h"

#include <mpi.h>

static int64_t sent;

int64_t bytes_sent(void)
{
    return sent;
}

static void note(int count, MPI_Datatype type)
{
    int size = 0;
    PMPI_Type_size(type, &size);
    sent += (int64_t)count * size;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

int MPI_Iallgather(const void *source, int source_count, MPI_Datatype source_type, void *target,
                   int count, MPI_Datatype type, MPI_Comm ranks, MPI_Request *request)
{
    note(count, type);
    return PMPI_Iallgather(source, source_count, source_type, target, count, type, ranks, request);
}

int MPI_Iallreduce(const void *source, void *target, int count, MPI_Datatype type, MPI_Op operation,
                   MPI_Comm ranks, MPI_Request *request)
{
    note(count, type);
    return PMPI_Iallreduce(source, target, count, type, operation, ranks, request);
}

int MPI_Ireduce_scatter_block(const void *source, void *target, int count, MPI_Datatype type,
                              MPI_Op operation, MPI_Comm ranks, MPI_Request *request)
{
    note(count, type);
    return PMPI_Ireduce_scatter_block(source, target, count, type, operation, ranks, request);
}

int MPI_Ibcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm ranks,
               MPI_Request *request)
{
    note(count, type);
    return PMPI_Ibcast(data, count, type, root, ranks, request);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

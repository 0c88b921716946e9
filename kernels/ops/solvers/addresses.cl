// Lists the matrices of two batches, one list after the other.
#include "ops/solvers/batches.h"

KERNEL addresses(MEMORY(lists), address_parameters parameters)
{
    const i64 index = GROUP_INDEX * THREADS + THREAD_INDEX;
    for (int list = 0; list < 2 && index < parameters.count; list++) {
        VIEW(u64, lists)
        [list * parameters.count + index] =
            parameters.starts[list] + index * parameters.spacings[list];
    }
}

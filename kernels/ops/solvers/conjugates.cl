#include "ops/solvers/conjugates.h"

KERNEL conjugates(MEMORY(values), MEMORY(packed), MEMORY(vectors), conjugate_parameters parameters)
{
    const i64 element = GROUP_INDEX * THREADS + THREAD_INDEX;
    if (element < parameters.count) {
        spread_element(&parameters, VIEW(void, values), VIEW(void, packed), VIEW(void, vectors),
                       element);
    }
}

// For matrices of TYPE. A thread loads all of its elements before it looks at any.
#include "ops/solvers/inspect.h"

KERNEL inspect(MEMORY(matrices), MEMORY(record), inspect_parameters parameters)
{
    const i64 first = GROUP_INDEX * INSPECT_GROUP + THREAD_INDEX;
    element_place places[INSPECT_TURNS];
    double sizes[INSPECT_TURNS];
    UNROLLED
    for (int turn = 0; turn < INSPECT_TURNS; turn++) {
        const i64 element = first + turn * THREADS;
        places[turn] = find_element(&parameters, element < parameters.count ? element : 0);
        sizes[turn] = fetch(TYPE, parameters.kind, VIEW(void, matrices), places[turn].index);
    }
    UNROLLED
    for (int turn = 0; turn < INSPECT_TURNS; turn++) {
        if (first + turn * THREADS < parameters.count) {
            inspect_element(TYPE, &parameters, VIEW(void, matrices), VIEW(void, record),
                            first + turn * THREADS, places[turn], sizes[turn]);
        }
    }
}

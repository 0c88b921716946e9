// For matrices of TYPE, and one KIND. A thread loads all of its elements before it looks at any.
#include "ops/solvers/inspect.h"

KERNEL inspect(MEMORY(matrices), MEMORY(record), inspect_parameters parameters)
{
    const element_place first = find_group(&parameters, GROUP_INDEX);
    double sizes[INSPECT_TURNS];
    UNROLLED
    for (int turn = 0; turn < INSPECT_TURNS; turn++) {
        const element_place at = move_on(&parameters, first, turn * THREADS + THREAD_INDEX);
        sizes[turn] = fetch(TYPE, KIND, &parameters, VIEW(void, matrices),
                            at.matrix < parameters.count ? at : first);
    }
    UNROLLED
    for (int turn = 0; turn < INSPECT_TURNS; turn++) {
        const element_place at = move_on(&parameters, first, turn * THREADS + THREAD_INDEX);
        if (at.matrix < parameters.count) {
            inspect_element(TYPE, KIND, &parameters, VIEW(void, matrices), VIEW(void, record), at,
                            sizes[turn]);
        }
    }
}

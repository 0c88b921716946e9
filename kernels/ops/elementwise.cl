// result = OPERATION(left, right), from the type SOURCE to the type TARGET.
#include "ops/elementwise.h"

KERNEL elementwise(MEMORY(left), MEMORY(right), MEMORY(result), elementwise_parameters parameters)
{
    for (int turn = 0; turn < GROUP_ELEMENTS / THREADS; turn++) {
        const i64 index = GROUP_INDEX * GROUP_ELEMENTS + turn * THREADS + THREAD_INDEX;
        if (index < parameters.count) {
            const i64 right_index = OPERATION == ADD_TO_ROWS    ? index % parameters.right_count
                                    : OPERATION == TIMES_SCALAR ? 0
                                                                : index;
            const float a = load_element(SOURCE, TARGET, VIEW(void, left), index);
            const float b = load_element(SOURCE, TARGET, VIEW(void, right), right_index);
            store_element(TARGET, VIEW(void, result), index,
                          apply(OPERATION, a, b, parameters.factor));
        }
    }
}

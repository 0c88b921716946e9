#include "runtime/divide.h"

KERNEL divide(MEMORY(values), divide_parameters parameters)
{
    const i64 index = GROUP_INDEX * THREADS + THREAD_INDEX;
    if (index < parameters.count) {
        divide_element(VIEW(void, values), index, parameters);
    }
}

#include "muon/linear.h"

KERNEL linear(MEMORY(source), MEMORY(target), linear_parameters job)
{
    linear_row(TYPE, VIEW(const void, source), VIEW(void, target), job, GROUP_INDEX, THREAD_INDEX,
               THREADS);
}

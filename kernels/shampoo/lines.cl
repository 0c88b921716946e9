#include "shampoo/lines.h"

KERNEL shampoo_lines(MEMORY(a), MEMORY(b), MEMORY(c), MEMORY(given), MEMORY(results), line_job job)
{
    SHARED double scratch[THREADS];
    SHARED double parts[THREADS / 32];
    const line_arrays at = {VIEW(float, a), VIEW(float, b), VIEW(float, c),
                            VIEW(const double, given)};
    const double own = work_on_line(&job, at, GROUP_INDEX, THREAD_INDEX, THREADS);
    if (!gives_numbers(&job)) {
        return;
    }
    const double part = SUM_32_LANES(own, scratch);
    if (THREAD_INDEX % 32 == 0) {
        parts[THREAD_INDEX / 32] = part;
    }
    BARRIER();
    if (THREAD_INDEX == 0) {
        double sum = 0;
        for (int i = 0; i < THREADS / 32; i++) {
            sum += parts[i];
        }
        VIEW(double, results)[GROUP_INDEX] = sum;
    }
}

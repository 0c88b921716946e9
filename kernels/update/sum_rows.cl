// Adds rows of a SOURCE type to a target of its REAL_TYPE, from the first row to the last.
#include "update/formats.h"
#include "update/sum_rows.h"

enum { EACH = SUM_ELEMENTS / THREADS };

KERNEL sum_rows(MEMORY(source), MEMORY(target), sum_parameters parameters)
{
    const i64 first = GROUP_INDEX * SUM_ELEMENTS + THREAD_INDEX;
    // Several sums at once keep several loads in flight.
    real sums[EACH];
    for (int i = 0; i < EACH; i++) {
        const i64 index = first + i * THREADS;
        sums[i] =
            parameters.keeps_target && index < parameters.count ? VIEW(real, target)[index] : 0;
    }
    for (i64 row = 0; row < parameters.rows; row++) {
        for (int i = 0; i < EACH; i++) {
            const i64 index = first + i * THREADS;
            const i64 there = index < parameters.count ? index : 0;
            sums[i] += load_real(SOURCE, VIEW(void, source), row * parameters.count + there);
        }
    }
    for (int i = 0; i < EACH; i++) {
        const i64 index = first + i * THREADS;
        if (index < parameters.count) {
            VIEW(real, target)[index] = sums[i];
        }
    }
}

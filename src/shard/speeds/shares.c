#include "shard/speeds/shares.h"

#include "base/array.h"

#include <math.h>
#include <stdlib.h>

static int faster_first(const void *first, const void *second)
{
    const double a = **(double *const *)first;
    const double b = **(double *const *)second;
    return (a < b) - (a > b);
}

instep_status shares_level(double *speeds, int count)
{
    double **sorted = NULL;
    TRY(NEW_ARRAY(sorted, count));
    for (int i = 0; i < count; i++) {
        sorted[i] = &speeds[i];
    }
    qsort(sorted, count, sizeof *sorted, faster_first);
    for (int first = 0, end = 0; first < count; first = end) {
        double sum = 0;
        for (; end < count && *sorted[end] >= (1 - SPEED_NOISE) * *sorted[first]; end++) {
            sum += *sorted[end];
        }
        for (int i = first; i < end; i++) {
            *sorted[i] = sum / (end - first);
        }
    }
    free(sorted);
    return INSTEP_OK;
}

instep_status shares_mark(const double *speeds, int count, double **marks)
{
    double slowest = INFINITY;
    double fastest = 0;
    for (int i = 0; i < count; i++) {
        slowest = fmin(slowest, speeds[i]);
        fastest = fmax(fastest, speeds[i]);
    }
    *marks = NULL;
    if (slowest == fastest) {
        return INSTEP_OK;
    }
    TRY(NEW_ARRAY(*marks, count + 1));
    double *sums = *marks;
    for (int i = 0; i < count; i++) {
        sums[i + 1] = sums[i] + speeds[i] / fastest; // Which cannot overflow.
    }
    for (int i = 1; i <= count; i++) {
        sums[i] /= sums[count];
    }
    return INSTEP_OK;
}

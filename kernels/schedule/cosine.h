// A cosine that gives the same bits on every backend, like the functions in portable_math.h.
#ifndef SCHEDULE_COSINE_H
#define SCHEDULE_COSINE_H

#include "portable_math.h"

// (1 + cos(pi x)) / 2, for a finite x that is not negative. It is taken as the square of a sine, so
// that it is exactly 0 and 1 at whole numbers, and keeps its digits near 0.
FUNCTION double raised_cosine(double x)
{
    const double from_trough = x - 2 * trunc(x / 2) - 1;
    if (from_trough == -1) {
        return 1;
    }
    const double angle = from_trough * 0x1.921fb54442d18p0; // Times pi / 2.
    double series = 1;
    for (int term = 22; term > 0; term -= 2) {
        series = 1 - series * angle * angle / (term * (term + 1));
    }
    return (angle * series) * (angle * series);
}

#endif

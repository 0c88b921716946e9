// Time, for deadlines.
#pragma once

#include <sched.h>
#include <time.h>

static inline double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// Between two polls. It yields, as the rank waited for may share this core, and once a wait has
// grown long it stops spinning.
static inline void clock_pause(double seconds_waited)
{
    if (seconds_waited < 1) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    }
}

// Time, for deadlines.
#pragma once

#include <math.h>
#include <sched.h>
#include <time.h>

static inline double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// How long a wait has lasted, for a loop that reads it at every poll. A long gap between two polls
// counts as a short one: the job was suspended, and the ranks waited for could not run either.
typedef struct wait_clock {
    double last_poll;
    double seconds;
} wait_clock;

static inline wait_clock wait_clock_start(void)
{
    return (wait_clock){.last_poll = clock_seconds()};
}

static inline double wait_clock_read(wait_clock *self)
{
    const double longest_gap = 0.25;
    const double now = clock_seconds();
    self->seconds += fmin(now - self->last_poll, longest_gap);
    self->last_poll = now;
    return self->seconds;
}

// Between two polls. At first it only yields, as the rank waited for may share this core. Then it
// sleeps, each time for a small share of the wait so far.
static inline void clock_spin_then_sleep(double seconds_waited, double seconds_to_spin)
{
    const double share = 1.0 / 64;
    const double longest_nap = 1e-3;
    if (seconds_waited < seconds_to_spin) {
        sched_yield();
    } else {
        const double nap = fmin(seconds_waited * share, longest_nap);
        nanosleep(&(struct timespec){.tv_nsec = (long)(nap * 1e9)}, NULL);
    }
}

// For a wait on the device, which idles if the host oversleeps.
static inline void clock_pause(double seconds_waited)
{
    clock_spin_then_sleep(seconds_waited, 1);
}

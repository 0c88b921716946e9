// It stands in for the C library's clock. In the middle of every exchange, by messages or through
// shared memory, the transport reads that to keep its deadline.
#include "optimizer/slow_threads.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static atomic_int delay_microseconds;
static _Atomic int64_t delays;
static _Thread_local bool is_callers;

void slow_threads_start(int microseconds)
{
    is_callers = true;
    delays = 0;
    delay_microseconds = microseconds;
}

int64_t slow_threads_stop(void)
{
    delay_microseconds = 0;
    return delays;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int clock_gettime(clockid_t clock, struct timespec *now)
{
    const long microseconds = delay_microseconds;
    if (microseconds > 0 && !is_callers) {
        delays++;
        nanosleep(&(struct timespec){.tv_nsec = 1000 * microseconds}, NULL);
    }
    return (int)syscall(SYS_clock_gettime, clock, now);
}

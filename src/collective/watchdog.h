// A deadline for calls that wait for other ranks, and have no form that can be polled.
//
// Such a call cannot be made to return. So if it is still stuck after the deadline, a thread logs
// the error and ends the job, with the error's status.
#pragma once

#include "collective/world.h"

#include <pthread.h>

typedef struct watchdog {
    instep_world *world;
    const char *operation;
    bool has_thread;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_returned;
    failure outcome;
} watchdog;

void watchdog_start(watchdog *self, instep_world *world, const char *operation);

// Once the call has returned `status`. That is the result, unless the world was lost meanwhile.
instep_status watchdog_stop(watchdog *self, instep_status status);

// Ends all the processes that were launched together, in bounded time.
__attribute__((noreturn)) void end_job(bool through_mpi, int exit_code);

#include "collective/watchdog.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/signals.h"
#include "collective/mpi_calls.h"

#include <stdio.h>
#include <unistd.h>

enum { NANOSECONDS = 1000000000, ABORT_SECONDS = 10 };

static bool returns_within(watchdog *self, long nanoseconds)
{
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_sec += (end.tv_nsec + nanoseconds) / NANOSECONDS;
    end.tv_nsec = (end.tv_nsec + nanoseconds) % NANOSECONDS;
    pthread_mutex_lock(&self->lock);
    while (!self->has_returned && pthread_cond_timedwait(&self->changed, &self->lock, &end) == 0) {
    }
    const bool has_returned = self->has_returned;
    pthread_mutex_unlock(&self->lock);
    return has_returned;
}

static void *watch(void *context)
{
    watchdog *self = context;
    // The other thread is inside MPI.
    struct roll_call *roll = self->world->allows_threads ? self->world->roll : NULL;
    wait_clock waiting = wait_clock_start();
    instep_status status = INSTEP_OK;
    while (status == INSTEP_OK) {
        if (returns_within(self, NANOSECONDS / 50)) {
            return NULL;
        }
        status = check_deadline(self->world, roll, self->operation, wait_clock_read(&waiting));
    }
    failure_keep(&self->outcome, status);
    if (returns_within(self, NANOSECONDS)) {
        return NULL;
    }
    log_line(LOG_WARN, "ending the job, as a call cannot be left: %s", self->outcome.message);
    end_job(roll != NULL, (int)status);
}

void watchdog_start(watchdog *self, instep_world *world, const char *operation)
{
    *self = (watchdog){.world = world, .operation = operation};
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    self->has_thread = signals_start_thread(&self->thread, watch, self) == 0;
    if (!self->has_thread) {
        log_line(LOG_WARN, "%s has no deadline, as a thread could not be started", operation);
    }
}

instep_status watchdog_stop(watchdog *self, instep_status status)
{
    if (self->has_thread) {
        pthread_mutex_lock(&self->lock);
        self->has_returned = true;
        pthread_cond_signal(&self->changed);
        pthread_mutex_unlock(&self->lock);
        pthread_join(self->thread, NULL);
    }
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    TRY(world_lose(self->world, failure_raise(&self->outcome)));
    return status;
}

static void *exit_later(void *exit_code)
{
    sleep(ABORT_SECONDS);
    _exit(*(const int *)exit_code);
}

void end_job(bool through_mpi, int exit_code)
{
    // A flush can wait for a full pipe, and MPI_Abort for a launcher whose node has died.
    pthread_t thread;
    signals_start_thread(&thread, exit_later, &exit_code);
    fflush(NULL);
    if (through_mpi) {
        MPI_Abort(MPI_COMM_WORLD, exit_code);
    }
    // Exit handlers could wait for a device that is stuck.
    _exit(exit_code);
}

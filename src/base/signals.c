#include "base/signals.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

static atomic_bool is_protected[STANDARD_SIGNALS];

void signals_protect(int number)
{
    // Nothing replaces the handlers of real-time signals.
    if (number < STANDARD_SIGNALS) {
        is_protected[number] = true;
    }
}

void signals_defer(sigset_t *deferred)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    sigemptyset(deferred);
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        if (is_protected[number] && !sigismember(&blocked, number)) {
            sigaddset(deferred, number);
        }
    }
    pthread_sigmask(SIG_BLOCK, deferred, NULL);
}

void signals_admit(const sigset_t *deferred)
{
    pthread_sigmask(SIG_UNBLOCK, deferred, NULL);
}

void signals_save(signal_handlers *saved)
{
    signals_defer(&saved->deferred);
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        sigaction(number, NULL, &saved->actions[number]);
    }
}

void signals_restore(const signal_handlers *saved)
{
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        struct sigaction now;
        // Setting an unchanged action could still discard a pending signal.
        if (sigaction(number, NULL, &now) == 0 &&
            now.sa_handler != saved->actions[number].sa_handler) {
            sigaction(number, &saved->actions[number], NULL);
        }
    }
    signals_admit(&saved->deferred);
}

int signals_start_thread(pthread_t *thread, void *(*run)(void *context), void *context)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int result = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

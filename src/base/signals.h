// PoCL and hwloc's OpenCL plug-in replace the process's signal handlers. Calls that can reach them
// go between signals_save() and signals_restore().
#pragma once

#include <pthread.h>
#include <signal.h>

enum { STANDARD_SIGNALS = 32 };

typedef struct signal_handlers {
    struct sigaction actions[STANDARD_SIGNALS];
    sigset_t deferred;
} signal_handlers;

// These also defer the protected signals, which a stranger's handler would swallow.
void signals_save(signal_handlers *saved);
void signals_restore(const signal_handlers *saved);

// For a signal whose handler is the library's own, and can wait.
void signals_protect(int number);

// Between these two, this thread blocks the protected signals. Threads that start meanwhile block
// them for good.
void signals_defer(sigset_t *deferred);
void signals_admit(const sigset_t *deferred);

// pthread_create() for a thread that blocks every signal, as those are for the caller's threads.
int signals_start_thread(pthread_t *thread, void *(*run)(void *context), void *context);

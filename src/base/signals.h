// PoCL and hwloc's OpenCL plug-in replace the process's signal handlers. Calls that can reach them
// go between these two.
#pragma once

#include <signal.h>

enum { STANDARD_SIGNALS = 32 };

typedef struct signal_handlers {
    struct sigaction actions[STANDARD_SIGNALS];
} signal_handlers;

void signals_save(signal_handlers *saved);
void signals_restore(const signal_handlers *saved);

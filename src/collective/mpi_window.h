// Exchanges through an MPI shared-memory window, for CPU ranks on one host.
#pragma once

#include "collective/transport.h"

typedef struct window window;

// All the world's ranks call it together, and either all their teams get a window or none does.
// Call window_close even if this fails.
instep_status window_open(const team *among, window **opened);

// Collective, under the deadline. A null window is ignored.
void window_close(instep_world *world, window *closed);

instep_status window_run(window *through, const team *among, const exchange *job);

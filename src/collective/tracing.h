// The profile that INSTEP_PROFILE asks for, which covers a world's whole life.
#pragma once

#include "collective/world.h"

// Starts it on every rank, if rank 0 has the variable. Collective.
instep_status tracing_open(instep_world *world);

// Writes the trace, unless MPI's end has done so already. A failure goes to the log. Collective.
void tracing_close(instep_world *world);

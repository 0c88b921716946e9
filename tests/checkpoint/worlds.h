// Further worlds within one job, so that it can save at one rank count and load at another.
#pragma once

#include "support/checks.h"

// Of the job's first ranks, and null on the others. INSTEP_BACKEND_AUTO stands for test_world's.
// Collective over the job.
instep_world *world_of_first(int ranks, instep_backend backend);

// Of this rank alone.
instep_world *own_world(instep_backend backend);

// Worlds are slow to start, so they are kept until this.
void end_worlds(void);

// A barrier that leaves the cores to the ranks that have work. Without MPI it does nothing.
void meet(void);

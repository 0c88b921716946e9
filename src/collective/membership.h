// Starting MPI, joining the other ranks, and leaving them.
#pragma once

#include "collective/world.h"

// Fills in the communicators, and the ranks in world->info. With a null `communicator` it takes
// MPI_COMM_WORLD, and starts MPI unless it is running. Collective.
instep_status membership_join(instep_world *world, const MPI_Comm *communicator);

// Refuses a launch that gave N jobs of one rank, where one job of N ranks was meant.
instep_status membership_check_launch(instep_world *world);

// With `may_finalize`, the last world to leave ends an MPI that instep started.
void membership_leave(instep_world *world, bool may_finalize);

// Small exchanges between the ranks' hosts, over MPI and under the deadline. In a world of one
// they need no MPI. `operation` names the exchange in an error.
#pragma once

#include "collective/world.h"

#include <instep/collectives.h>

// The size of world->scratch.
enum { CONTROL_SCRATCH_BYTES = 1 << 20 };

// Gives every rank the failure of the lowest rank that failed, with its message; or INSTEP_OK.
// Call it after any local work that can fail, before the next exchange.
instep_status control_agree(instep_world *world, instep_status status);

// The same, for the first exchange of a call that a rank may be missing from.
instep_status control_agree_in(instep_world *world, const char *operation, instep_status status);

// The same, but the failure with the lowest `order` wins.
instep_status control_agree_on_first(instep_world *world, instep_status status, int32_t order);

instep_status control_broadcast(instep_world *world, const char *operation, int root, int64_t bytes,
                                void *data);

// `root` counts within `ranks`.
instep_status control_broadcast_among(instep_world *world, const char *operation, MPI_Comm ranks,
                                      int root, int64_t bytes, void *data);

// Over world->control or world->node. `target` gets `bytes` from each of its ranks.
instep_status control_all_gather(instep_world *world, const char *operation, MPI_Comm ranks,
                                 int64_t bytes, const void *source, void *target);

// In place. `reduction` is not the mean.
instep_status control_all_reduce(instep_world *world, const char *operation,
                                 instep_reduction reduction, int64_t count, double *values);

// Which device each rank of a host takes, and which CPUs go with it.
#pragma once

#include "collective/world.h"

// Chooses this rank's device from those it sees, and binds the process if the options ask for it.
//
// `wanted` is the device that the rank must take, or -1. Each other rank gets a GPU of its own, the
// nearest to its CPUs. Two ranks on one GPU are an error unless the options allow it; devices that
// are not GPUs may always be shared. `*cores` is this rank's share of the cores that it may run on.
// Needs the ranks and the host in world->info, and fills in its numa_node, bound and cpus, and
// world->shares_gpu.
//
// Collective over the world; it reaches its exchanges whatever fails locally. The caller agrees on
// the status afterwards.
instep_status placement_choose(instep_world *world, const device_list *visible, int wanted,
                               int *chosen, int *cores);

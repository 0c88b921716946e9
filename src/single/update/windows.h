// Launches over blocks. Where a kernel reaches only `largest_binding` bytes of each memory, they
// are cut between blocks, and each part gets a window on each array. That changes no result.
#pragma once

#include "single/update/work_list.h"

typedef struct block_kernel {
    const kernel *launched;
    int group_blocks; // How many a group takes.
    int first_array;  // The memories from here on are the bases of the segments' addresses.
} block_kernel;

// The parameters are a launch_range within `run`, whose plan says which arrays the kernel uses.
instep_status launch_over_blocks(instep_device *device, const work_list *list, const work_run *run,
                                 block_kernel code, const kernel_arguments *arguments);

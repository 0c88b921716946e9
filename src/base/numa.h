// Steering new host memory to a NUMA node, and seeing where it went. Containers often forbid both.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Has this thread take new pages from `node` while that has any. Returns false, and changes
// nothing, if `node` is -1, the thread has a memory policy already, or the system refuses.
bool numa_prefer(int node);

// Undoes a numa_prefer that returned true.
void numa_prefer_none(void);

// From a sample of the pages, which must have been written. 0 if it cannot be known.
int numa_percent_elsewhere(const void *data, int64_t bytes, int node);

// Children that race, as the ranks of a job do.
#pragma once

#include "storage/storage.h"

// Zeroed memory that later children share with their parent. It lasts for good.
void *shared_memory(size_t bytes);

// Runs `work` in `count` children, which start it at once, and asserts that all end well.
void in_children(int count, void (*work)(int index));

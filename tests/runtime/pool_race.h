// A seeded run of allocations, uses and frees on several streams that are kept busy. Each use reads
// its memory late, so it finds another's bytes there if the pool has handed that out too soon.
#pragma once

#include "support/harness.h"

typedef instep_status race_allocator(instep_stream *stream, int64_t bytes, instep_memory *memory);

// Returns how many uses found the wrong bytes. Give the device a budget of RACE_BUDGET or so, to
// make its streams compete.
int pool_race(instep_device *device, race_allocator *allocate, uint64_t seed, int turns);

// As many as the device in use can take in a moment.
int race_turns(void);

enum { RACE_BUDGET = 6 << 20 };

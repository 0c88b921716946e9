// Runs a scenario on the library.
#pragma once

#include "optimizer/prediction.h"

// Checks the outcome against `expected`, and returns the hash of its bits. `world` has the
// scenario's number of ranks, or is a world of one, which then takes all ranks' micro-batches.
uint64_t trial_run(instep_world *world, const scenario *script, const prediction *expected);

// Draws the scenario of this seed, and runs it against the reference.
void trial_of_seed(instep_world *world, int seed);

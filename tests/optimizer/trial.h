// Runs a scenario on the library.
#pragma once

#include "optimizer/outcome.h"

// Checks the outcome against `expected`, and returns the hashes of its bits. `world` has the
// scenario's number of ranks, or is a world of one, which then takes all ranks' micro-batches.
fingerprint trial_run(instep_world *world, const scenario *script, const prediction *expected);

// Works out what to expect, and runs the scenario against that.
fingerprint trial_against_reference(instep_world *world, scenario script);

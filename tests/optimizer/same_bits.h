// The layout never changes the answer: nor does the backend, the thread count or the vector width.
#pragma once

#include "optimizer/scenario.h"

// Runs each scenario on one CPU thread, and then on test_world in several ways. Every run must
// agree with the reference, and have the bits of the first. No scenario may be uneven.
void check_same_bits(const scenario *scripts, int count);

// Where each rank plays all of them, on test_world's backend.
void check_same_bits_in_a_world_of_one(scenario script);

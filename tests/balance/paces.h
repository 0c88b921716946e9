// Speeds for the ranks of test_world.
#pragma once

#include "optimizer/fixture.h"

typedef enum pace {
    EVEN, // No speeds are given.
    RISING,
    FALLING,
    FIRST_ALONE, // The even ranks get everything, so that no replica holds them back.
    LAST_ALONE,  // The odd ranks do.
    PACES,
} pace;

double speed_at(pace chosen, int rank);

// With this rank's speed; and in groups, if that is asked and the ranks allow it.
instep_optimizer_options paced(instep_optimizer_options options, pace chosen);

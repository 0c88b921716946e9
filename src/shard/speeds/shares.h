// From speeds to shares. This is pure arithmetic, so all ranks come to one answer.
#pragma once

#include "base/status.h"

// Measured speeds within this share of a faster one count as the same.
#define SPEED_NOISE 0.15

// Sorts the speeds into classes, from the fastest down, and gives each its class's mean.
instep_status shares_level(double *speeds, int count);

// Gives `count` + 1 marks from 0 to 1, for free(); or null, if the speeds are all the same. They
// must be positive and finite.
instep_status shares_mark(const double *speeds, int count, double **marks);

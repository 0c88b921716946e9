// The assignment problem: gives each rank one device. Pure arithmetic.
#pragma once

#include "base/status.h"

#include <stdint.h>

enum { OUT_OF_REACH = -1 };

// distances[rank * devices + device] is not negative, or is OUT_OF_REACH. Every rank reaches some
// device. Of all the ways to fill `taken`, this finds the best by these measures, in this order:
//
// 1. The most even spread: the least sum of the squares of the devices' numbers of ranks. So no
//    device is shared if that can be avoided.
// 2. The least total distance.
// 3. Early devices before late ones, and for early ranks before late ones.
instep_status match_ranks(int ranks, int devices, const int32_t *distances, int *taken);

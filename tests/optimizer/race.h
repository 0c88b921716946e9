// A training run that would show a missing wait. It never waits for the device, its gradients round
// when they are added, and it keeps a copy of all the weights that its passes see.
#pragma once

#include "optimizer/fixture.h"

// Holds up this rank's host or its device's stream, for about a millisecond.
typedef void race_delay(void);

// Runs it without overlap, and then with each kind while `delay` strikes at other places on each
// rank. All must give the same bits. It uses the stage and shard_ranks of `options`.
void check_overlap_changes_no_bit(instep_optimizer_options options, race_delay *delay);

// A race_delay for the host.
void nap(void);

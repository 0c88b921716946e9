// The ranks' votes on whether to stop: see <instep/preemption.h>.
#pragma once

#include "collective/world.h"

// Waits for the votes that are under way, unless the world has failed. Collective.
void preemption_close(instep_world *world);

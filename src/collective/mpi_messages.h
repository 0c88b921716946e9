// Exchanges as point-to-point messages, for any device and any hosts.
#pragma once

#include "collective/transport.h"

typedef struct staging staging;

// Call messages_close even if this fails.
instep_status messages_open(const team *among, staging **opened);

// A null staging is ignored.
void messages_close(instep_world *world, staging *closed);

instep_status messages_run(staging *through, const team *among, const exchange *job);

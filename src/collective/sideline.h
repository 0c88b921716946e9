// A second line for control messages, with a longer deadline, for ranks that wait for each other's
// disks. Another thread may use it, if the world `allows_threads`.
#pragma once

#include "collective/world.h"

// `line` is a world with no device and no transport, to be given to the functions of control.h.
// Collective.
instep_status sideline_open(instep_world *world, instep_world **line);

// After a failure on the line, on the world's own thread: loses the world if the line is lost.
instep_status sideline_report(instep_world *world, const instep_world *line, instep_status status);

// A null line is ignored.
void sideline_close(instep_world *line);

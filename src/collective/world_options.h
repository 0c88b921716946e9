// A world's options, completed from the environment and the defaults.
#pragma once

#include "collective/world.h"

// What decides whether there are other ranks to tell about a later error.
instep_status world_options_read(const instep_world_options *given, instep_world_options *options);

// The rest. Every switch ends up as INSTEP_ON or INSTEP_OFF.
instep_status world_options_complete(instep_world_options *options);

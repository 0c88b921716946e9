// Steps on paper, and what they come to.
#pragma once

#include "shard/engine.h"
#include "shard/forecast/paper_world.h"

// Fills in the forecast's traffic and times. The optimizer is committed, in `paper`.
instep_status rehearse_steps(instep_optimizer *optimizer, paper_world *paper,
                             const instep_footprint *held, instep_forecast *forecast);

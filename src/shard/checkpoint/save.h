#pragma once

#include "shard/engine.h"

// Waits for an asynchronous save, if there is one. It has logged its failure itself, so this fails
// only if the ranks were lost.
instep_status save_await(instep_optimizer *optimizer);

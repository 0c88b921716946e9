// Where an optimizer keeps what its interface only lets a caller read.
#pragma once

#include <instep/optimizer.h>

// This rank's part without its padding, by the name that a checkpoint has for it.
instep_memory array_of(const instep_optimizer *optimizer, int32_t number, const char *name);

instep_memory count_of_steps(const instep_optimizer *optimizer);
instep_memory counters_of(const instep_optimizer *optimizer, int32_t number);

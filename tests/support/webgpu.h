// Where the optimizer on WebGPU differs from that on the other backends. Metal counts as WebGPU.
#pragma once

#include "support/checks.h"

bool runs_on_webgpu(void);

// Whether the arithmetic rounds as the CPU's does. A GPU's compiler of WGSL fuses operations, and
// approximates divisions and roots.
bool has_the_cpus_bits(void);

// Whether the backend lacks the rule, or weights of the type. If so, these assert that it refuses
// them by name.
bool rule_is_refused(const char *rule);
bool weights_are_refused(instep_dtype dtype);

// fp64, unless that is refused.
instep_dtype widest_weights(void);

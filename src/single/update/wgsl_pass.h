// The update kernel of a backend that compiles WGSL.
#pragma once

#include "single/runtime/kernel.h"
#include "single/update/variant.h"

// For a pass whose plan is not empty.
instep_status wgsl_pass_build(instep_device *device, const update_variant *variant, int pass,
                              const kernel **built);

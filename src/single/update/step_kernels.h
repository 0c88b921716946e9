// The four kernels of a step, in the order that they run.
#pragma once

#include "single/runtime/kernel.h"
#include "single/update/rules.h"

// What the kernels are specialised for.
typedef struct update_variant {
    const update_rule *rule; // Null for a tensor that is never updated.
    instep_dtype weight_type;
    instep_dtype gradient_type;
    unsigned held_states;
} update_variant;

kernel_request measure_request(const update_variant *variant);
kernel_request decide_request(void);
kernel_request advance_request(const update_variant *variant);
kernel_request update_request(const update_variant *variant);

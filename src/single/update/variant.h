// What the kernels are specialised for, and what each pass then does.
#pragma once

#include "single/rules/rules.h"

typedef struct update_variant {
    const update_rule *rule; // Null for a tensor that is never updated.
    // ABSENT for an array that it does not have. A tensor with no gradient array is measured and
    // updated by its rule's method, and only the wrappers run here.
    uint8_t formats[ARRAY_COUNT];
    bool is_perturbed; // By SAM.
    // How many elements a thread takes in each of the rule's passes; 0 for a guess. They change no
    // result, and do not count in variant_equals.
    uint8_t widths[MAX_PASSES];
} update_variant;

bool variant_equals(const update_variant *a, const update_variant *b);

// The type of the arithmetic on elements: fp64 for fp64 weights, and else fp32.
instep_dtype variant_real_type(const update_variant *variant);

// It writes nothing and takes no norms if the variant has no such pass.
pass_plan variant_plan(const update_variant *variant, int pass);

static inline bool plan_is_empty(const pass_plan *work)
{
    return work->writes == 0 && work->norms == 0;
}

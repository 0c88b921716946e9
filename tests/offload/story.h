// One eventful run of a small model, to be told with and without offload.
#pragma once

#include "support/checks.h"

typedef struct story {
    const char *rule;
    const char *other_rule; // For every second tensor. May be null.
    instep_dtype dtype;
    instep_optimizer_options options;
    bool is_wrapped; // Lookahead and SAM; and an average, from the second commit on.
} story;

// On the CPU this overrules the optimizer, which would ignore the share: that is where kernels are
// cheap enough to try every rule and format.
instep_optimizer *offloading_optimizer(instep_optimizer_options options);

// Weights and state have the same bits throughout as with no offload.
void assert_same_story(story told);

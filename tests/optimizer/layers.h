// A model for the tests of units: parameter n is a vector, and alone in unit n.
#pragma once

#include "optimizer/fixture.h"

enum { LAYERS = 4, LAYER_COUNT = 5000 };

// Adds the layers and commits. Layer n starts as n + 1.
instep_optimizer *with_layers(instep_optimizer *optimizer, instep_dtype dtype);

// Reports `gradient` for every layer.
void report_layers(instep_optimizer *optimizer, float gradient);

void fill_weights(instep_optimizer *optimizer, int32_t parameter, float value);

// Gathers the layer, checks its weights and releases it.
#define assert_layer(optimizer, layer, expected)                                                   \
    (assert_ok(instep_optimizer_gather(optimizer, layer)),                                         \
     assert_weights(optimizer, layer, expected),                                                   \
     assert_ok(instep_optimizer_release(optimizer, layer)))

// A multilayer perceptron with ReLU, whose weights and gradients live in the optimizer. Each layer
// is a unit, so at stage 3 only two are whole at a time. That makes the passes collective.
#pragma once

#include <instep/instep.h>

enum { LAYERS = 3, PARAMETERS = 2 * LAYERS };

// The optimizer's numbers for its parameters.
typedef struct mlp_layer {
    int32_t weight; // [outputs, inputs]
    int32_t bias;
} mlp_layer;

typedef struct mlp_settings {
    int64_t widths[LAYERS + 1]; // From the input to the classes.
    int64_t capacity;           // The most samples in one pass.
    instep_dtype dtype;         // Of the optimizer's weights and gradients. The passes are in fp32.
    int32_t other_group;        // Of all but the hidden layers' matrices, which are in group 0.
    uint64_t seed;
} mlp_settings;

typedef struct mlp {
    instep_optimizer *optimizer;
    mlp_layer layers[LAYERS];
    int64_t sizes[PARAMETERS];
    instep_memory cast_room; // Unless the optimizer's type is fp32: for one tensor in fp32.

    int64_t rows; // The samples in the last forward pass. What follows has room for the most.
    instep_tensor activations[LAYERS + 1]; // Layer i reads i, and writes i + 1.
    instep_tensor output_gradients[LAYERS];
    instep_tensor labels;
    instep_tensor losses;
    instep_tensor answers;
} mlp;

// Adds the parameters to the optimizer, commits, and gives them their first values.
mlp mlp_create(instep_optimizer *optimizer, const mlp_settings *settings);

// `inputs` is on the host. There may be no rows.
void mlp_forward(mlp *model, int64_t rows, const float *inputs);

// After a forward pass: gives the optimizer the gradients of the sum of the samples' losses,
// times its loss scale.
void mlp_backward(const mlp *model, const int64_t *labels);

// That sum, after a backward pass. It waits for the device.
double mlp_loss(const mlp *model);

// After a forward pass: how many of its answers are right. It waits for the device.
int64_t mlp_count_right(const mlp *model, const int64_t *labels);

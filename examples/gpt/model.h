// A Llama-style transformer over bytes: RMSNorm, rotary positions, causal attention and SwiGLU.
// Its weights and gradients live in the optimizer. The embedding, each layer and the head are
// units, so at stage 3 only two are whole at a time. That makes the passes collective.
#pragma once

#include <instep/instep.h>

enum { VOCABULARY = 256, MAX_LAYERS = 256, LAYER_PARAMETERS = 6 };

typedef struct gpt_settings {
    int64_t layers, width, heads;
    int64_t context;     // The most positions.
    instep_dtype dtype;  // Of the weights, the gradients and the activations.
    int32_t other_group; // Of all but the layers' matrices, which are in group 0.
    uint64_t seed;
} gpt_settings;

// What a layer's forward pass keeps for its backward pass. Each has a row for each token.
typedef struct layer_record {
    int64_t scratch_depth; // Before it began.
    instep_tensor input, normed_input, qkv, attended, log_sums;
    instep_tensor middle, normed_middle, gate_up, gated;
} layer_record;

typedef struct gpt {
    instep_optimizer *optimizer;
    gpt_settings settings;
    int32_t parameters;
    int64_t sizes[MAX_LAYERS * LAYER_PARAMETERS + 3];
    instep_tensor cosines, sines; // [context, 1, half a head]

    // Of the last forward pass.
    int64_t windows, positions;
    instep_tensor tokens, stream_gradient, last, normed_last;
    layer_record records[MAX_LAYERS];
} gpt;

// Adds the parameters to the optimizer, commits, and gives them their first values. For free().
gpt *gpt_create(instep_optimizer *optimizer, const gpt_settings *settings);

// From int32 [windows, positions] to the logits, with a row for each token. There may be no
// windows. All that it makes is scratch, which the caller frees.
instep_tensor gpt_forward(gpt *model, instep_tensor tokens);

// After a forward pass, from the gradient of its logits: reports the parameters' to the optimizer.
void gpt_backward(gpt *model, instep_tensor dy);

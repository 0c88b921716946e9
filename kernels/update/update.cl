// The fused update: every byte is read once and written once. A group takes a block, and a thread
// four elements. Compiled for a rule, a WEIGHT type, a GRADIENT type and the HELD_STATES.
#include "update/master.h"
#include "update/quads.h"
#include "update/rule.h"

// Where a thread's elements are.
typedef struct addresses {
    GLOBAL char *weights;
    GLOBAL const char *gradient;
    GLOBAL char *remainder;
    GLOBAL char *state[MAX_STATES];
} addresses;

// The library's own arrays are aligned and padded, so they always move WHOLE.

FUNCTION void load_masters(const addresses *at, int count, float *masters)
{
    if (WEIGHT == FP32) {
        load_floats(at->weights, count, masters);
        return;
    }
    u16 weights[QUAD];
    u16 remainders[QUAD];
    load_halves(at->weights, count, weights);
    load_halves(at->remainder, WHOLE, remainders);
    for (int i = 0; i < QUAD; i++) {
        masters[i] = master_join(weights[i], (i16)remainders[i]);
    }
}

FUNCTION void store_masters(const addresses *at, int count, const float *masters)
{
    if (WEIGHT == FP32) {
        store_floats(at->weights, count, masters);
        return;
    }
    u16 weights[QUAD];
    u16 remainders[QUAD];
    for (int i = 0; i < QUAD; i++) {
        weights[i] = master_weight(masters[i]);
        remainders[i] = (u16)master_remainder(masters[i]);
    }
    store_halves(at->weights, count, weights);
    store_halves(at->remainder, WHOLE, remainders);
}

FUNCTION void update_quad(const addresses *at, int count, const coefficients *constants)
{
    float masters[QUAD];
    float gradients[QUAD];
    float states[MAX_STATES][QUAD] = {{0}};
    load_masters(at, count, masters);
    load_as_floats(GRADIENT, at->gradient, count, gradients);
    for (int s = 0; s < STATE_COUNT; s++) {
        if (HELD_STATES >> s & 1) {
            load_floats(at->state[s], WHOLE, states[s]);
        }
    }

#pragma unroll
    for (int i = 0; i < QUAD; i++) {
        float state[MAX_STATES];
        for (int s = 0; s < STATE_COUNT; s++) {
            state[s] = states[s][i];
        }
        masters[i] = rule_apply(constants->values, masters[i],
                                gradients[i] * constants->gradient_factor, state);
        for (int s = 0; s < STATE_COUNT; s++) {
            states[s][i] = state[s];
        }
    }

    store_masters(at, count, masters);
    for (int s = 0; s < STATE_COUNT; s++) {
        if (HELD_STATES >> s & 1) {
            store_floats(at->state[s], WHOLE, states[s]);
        }
    }
}

KERNEL update(MEMORY(owners), MEMORY(segments), MEMORY(constants), MEMORY(gradients),
              MEMORY(weights), MEMORY(remainders), MEMORY(state0), MEMORY(state1), MEMORY(state2),
              MEMORY(state3), launch_range range)
{
    const u32 block = range.first + GROUP_INDEX;
    const u32 tensor = VIEW(const u32, owners)[block];
    GLOBAL const segment *part = VIEW(const segment, segments) + tensor;
    const coefficients constants = VIEW(const coefficients, constants)[tensor];
    const i64 index = block_start(part, block) + THREAD_INDEX * QUAD;
    const int count = elements_from(part, index, QUAD);
    const addresses at = {
        VIEW(char, weights) + part->weights + index * type_size(WEIGHT),
        VIEW(char, gradients) + part->gradient + index * type_size(GRADIENT),
        VIEW(char, remainders) + part->remainder + index * sizeof(i16),
        {
            VIEW(char, state0) + part->state[0] + index * sizeof(float),
            VIEW(char, state1) + part->state[1] + index * sizeof(float),
            VIEW(char, state2) + part->state[2] + index * sizeof(float),
            VIEW(char, state3) + part->state[3] + index * sizeof(float),
        },
    };
    if (!constants.active || count <= 0) {
        return;
    }
    if (count == QUAD && quad_is_aligned(WEIGHT, at.weights) &&
        quad_is_aligned(GRADIENT, at.gradient)) {
        update_quad(&at, WHOLE, &constants);
    } else {
        update_quad(&at, count, &constants);
    }
}

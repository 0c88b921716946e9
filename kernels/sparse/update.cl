// Applies a rule with two states to this rank's part of the summed rows. A row may start anywhere,
// so it goes an element at a time. Compiled for the rule and a REAL_TYPE.
#include "sparse/pieces.h"
#include "update/wrappers.h"

#include "update/rule.h"

KERNEL update(MEMORY(tables), MEMORY(entries), MEMORY(sums), MEMORY(all_constants), MEMORY(weights),
              MEMORY(remainders), MEMORY(state0), MEMORY(state1), piece_launch launch)
{
    const row_piece part = GROUP_PIECE;
    GLOBAL const coefficients *given = VIEW(const coefficients, all_constants) + part.table->tensor;
    if (!leads(part) || !is_partly_owned(part) || !given->active) {
        return;
    }
    real constants[VALUE_RULE + RULE_VALUES];
    UNROLLED
    for (int i = 0; i < VALUE_RULE + RULE_VALUES; i++) {
        constants[i] = REAL_VALUES(given)[i];
    }
    const u64 key = given->noise_key;
    const u64 formats = part.table->formats;
    const int type = format_in(formats, ARRAY_WEIGHTS);
    const int remainder = format_in(formats, ARRAY_REMAINDER);
    GLOBAL const real *gradients =
        (GLOBAL const real *)(VIEW(char, sums) + place_in_sums(part)) + part.first_owned;
    GLOBAL char *weights = VIEW(char, weights) + place_of_owned(part, ARRAY_WEIGHTS);
    GLOBAL char *remainders = VIEW(char, remainders) + place_of_owned(part, ARRAY_REMAINDER);
    GLOBAL char *states[ROW_STATES] = {VIEW(char, state0) + place_of_owned(part, ARRAY_STATE),
                                       VIEW(char, state1) + place_of_owned(part, ARRAY_STATE + 1)};

    for (int i = THREAD_INDEX; i < part.end_owned - part.first_owned; i += THREADS) {
        element it = {load_master(type, remainder, weights, remainders, i),
                      limited(gradients[i] * constants[VALUE_GRADIENT_FACTOR],
                              constants[VALUE_GRADIENT_LIMIT])};
        UNROLLED
        for (int s = 0; s < ROW_STATES; s++) {
            it.state[s] = load_real(format_in(formats, ARRAY_STATE + s), states[s], i);
        }
        rule_per_element(0, constants + VALUE_RULE, &it);
        const u32 index = (u32)(part.element + part.first_owned + i);
        store_master(type, remainder, weights, remainders, i, it.weight,
                     noise_at(key, index, ARRAY_WEIGHTS));
        UNROLLED
        for (int s = 0; s < ROW_STATES; s++) {
            store_master(format_in(formats, ARRAY_STATE + s), ABSENT, states[s], states[s], i,
                         it.state[s], noise_at(key, index, ARRAY_STATE + s));
        }
    }
}

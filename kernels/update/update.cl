// One fused pass: every byte is read once and written once. A group takes a block, and a thread
// WIDTH elements. Compiled for a rule, a REAL_TYPE, and the fields of a pass_plan: FORMATS, PASS,
// READS, WRITES and NORMS.
#define WIDTH (BLOCK_ELEMENTS / THREADS)

#include "update/norm.h"
#include "update/workpiece.h"

#include "update/rule.h"

FUNCTION void scale_gradients(const real *constants, real *gradients)
{
    EACH_ELEMENT(i) {
        gradients[i] *= constants[VALUE_GRADIENT_FACTOR];
    }
    if (pass_is_the_rules(PASS) && limits_gradients(constants[VALUE_GRADIENT_LIMIT])) {
        EACH_ELEMENT(i) {
            gradients[i] = limited(gradients[i], constants[VALUE_GRADIENT_LIMIT]);
        }
    }
}

// `squares` gets the thread's share of each norm.
FUNCTION void apply_rule(const real *constants, workpiece *piece, real *squares)
{
    real terms[MAX_NORMS][WIDTH];
    EACH_ELEMENT(i) {
        element it = {piece->values[ARRAY_WEIGHTS][i], piece->values[ARRAY_GRADIENT][i],
                      piece->values[ARRAY_DIRECTION][i]};
        EACH_ARRAY(array, ARRAY_STATE) {
            it.state[array - ARRAY_STATE] = piece->values[array][i];
        }
        rule_per_element(PASS, constants + VALUE_RULE, &it);
        piece->values[ARRAY_WEIGHTS][i] = it.weight;
        piece->values[ARRAY_DIRECTION][i] = it.direction;
        EACH_ARRAY(array, ARRAY_STATE) {
            piece->values[array][i] = it.state[array - ARRAY_STATE];
        }
        for (int n = 0; n < NORMS; n++) {
            terms[n][i] = it.norms[n] * it.norms[n];
        }
    }
    for (int n = 0; n < NORMS; n++) {
        clear_padding(piece, terms[n]);
        squares[n] = add_as_neighbours(terms[n], WIDTH);
    }
}

FUNCTION void apply_wrappers(const real *constants, bool looks_back, workpiece *piece)
{
    real *weights = piece->values[ARRAY_WEIGHTS];
    real *averages = piece->values[ARRAY_AVERAGE];
    if (looks_back) {
        load_whole(SIZE(ARRAY_SLOW), piece->at[ARRAY_SLOW], &piece->strips[ARRAY_SLOW]);
        EACH_ELEMENT(i) {
            weights[i] = looked_back(weights[i], decode_element(piece, ARRAY_SLOW, i),
                                     constants[VALUE_LOOKAHEAD_LAG]);
        }
    }
    EACH_ELEMENT(i) {
        piece->values[ARRAY_SLOW][i] = weights[i];
        if (PASS == PASS_PERTURB) {
            weights[i] += piece->values[ARRAY_GRADIENT][i];
        } else if (PASS == PASS_AVERAGE) {
            weights[i] = averages[i];
        } else {
            averages[i] = averaged(averages[i], weights[i], constants[VALUE_AVERAGE_GAIN]);
        }
    }
}

// The whole group must call it. `scratch` has room for each thread, and then for each 32.
FUNCTION void deposit_block(real squares, SHARED_POINTER real *scratch, GLOBAL u64 *bins)
{
    squares = SUM_32_LANES(squares, scratch);
    if (THREAD_INDEX % 32 == 0) {
        scratch[THREADS + THREAD_INDEX / 32] = squares;
    }
    BARRIER();
    if (THREAD_INDEX == 0) {
        real sums[THREADS / 32];
        UNROLLED
        for (int i = 0; i < THREADS / 32; i++) {
            sums[i] = scratch[THREADS + i];
        }
        deposit_into(bins, add_as_neighbours(sums, THREADS / 32));
    }
}

KERNEL update(MEMORY(owners), MEMORY(segments), MEMORY(all_constants), MEMORY(norms),
              MEMORY(gradients), MEMORY(weights), MEMORY(directions), MEMORY(remainders),
              MEMORY(slow), MEMORY(averages), MEMORY(state0), MEMORY(state1), MEMORY(state2),
              MEMORY(state3), launch_range range)
{
    SHARED real scratch[MAX_NORMS][THREADS + THREADS / 32];
    const u32 block = range.first + GROUP_INDEX;
    const u32 tensor = VIEW(const u32, owners)[block];
    GLOBAL const segment *part = VIEW(const segment, segments) + tensor;
    GLOBAL const coefficients *given = VIEW(const coefficients, all_constants) + tensor;
    const i64 start = block_start(part, block) + THREAD_INDEX * WIDTH;
    workpiece piece = {
        part,
        start,
        part->begin + start,
        elements_from(part, start, WIDTH),
        given->noise_key,
        {VIEW(char, gradients), VIEW(char, weights), VIEW(char, directions), VIEW(char, remainders),
         VIEW(char, slow), VIEW(char, averages), VIEW(char, state0), VIEW(char, state1),
         VIEW(char, state2), VIEW(char, state3)},
    };
    EACH_ARRAY(array, 0) {
        piece.at[array] += part->arrays[array];
        piece.at[array] += FORMAT(array) == FACTORED ? 0 : format_offset(FORMAT(array), start);
    }
    real constants[VALUE_RULE + RULE_VALUES];
    UNROLLED
    for (int i = 0; i < VALUE_RULE + RULE_VALUES; i++) {
        constants[i] = REAL_VALUES(given)[i];
    }
    const bool looks_back = IS_READ(ARRAY_SLOW) && given->looks_back;
    const bool is_active = given->active;

    real squares[MAX_NORMS] = {0};
    if (is_active && piece.count > 0) {
        load_values(&piece);
        scale_gradients(constants, piece.values[ARRAY_GRADIENT]);
        apply_rule(constants, &piece, squares);
        apply_wrappers(constants, looks_back, &piece);
        store_values(&piece, looks_back || PASS == PASS_REMEMBER);
    }
    UNROLLED
    for (int n = 0; n < NORMS; n++) {
        deposit_block(squares[n], scratch[n], VIEW(u64, norms) + norm_bins(part, n));
    }
}

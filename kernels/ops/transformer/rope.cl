// RoPE on rows of TYPE, which DIMS dimensions locate. A thread takes a pack of PACK elements from
// each half of a row. If pairs are not of HALVES but of neighbours, each pack holds whole pairs, or
// the two are single elements side by side.
#include "ops/hints.h"
#include "ops/pack.h"
#include "ops/transformer/maths.h"

#define RESIDENT 1280
#define PACKS_HOLD_PAIRS (!HALVES && PACK > 1)

FUNCTION void load_table(GLOBAL const float *row, i64 place, i64 half_width, float *values)
{
    if (PACKS_HOLD_PAIRS) {
        load_floats(FP32, PACK / 2, row, place * (PACK / 2), values);
        load_floats(FP32, PACK / 2, row, place * (PACK / 2) + half_width / 2, values + PACK / 2);
    } else {
        load_floats(FP32, PACK, row, place * PACK, values);
    }
}

RESIDENT_KERNEL rope(MEMORY(input), MEMORY(cosines), MEMORY(sines), MEMORY(output),
                     rope_parameters parameters)
{
    const i64 half_width = parameters.layout.columns / 2;
    const u64 row_threads = (u64)half_width / PACK;
    const u64 thread = GROUP_INDEX * THREADS + THREAD_INDEX;
    const i64 row = quotient(thread, row_threads);
    if (row >= parameters.layout.rows) {
        return;
    }
    const i64 place = thread - row * row_threads;
    const i64 first = HALVES || PACKS_HOLD_PAIRS ? place * PACK : 2 * place;
    const i64 second = first + (HALVES || PACKS_HOLD_PAIRS ? half_width : 1);
    i64 starts[ROW_SLOTS];
    find_row(&parameters.layout, DIMS, row, starts);

    float values[2 * PACK];
    float cosine[PACK];
    float sine[PACK];
    load_floats(TYPE, PACK, VIEW(void, input), starts[0] + first, values);
    load_floats(TYPE, PACK, VIEW(void, input), starts[0] + second, values + PACK);
    load_table(VIEW(float, cosines) + starts[1], place, half_width, cosine);
    load_table(VIEW(float, sines) + starts[2], place, half_width, sine);
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        turn_pair(cosine[i], sine[i] * parameters.direction, &values[HALVES ? i : 2 * i],
                  &values[HALVES ? PACK + i : 2 * i + 1]);
    }
    store_floats(TYPE, PACK, VIEW(void, output), starts[ROW_OUTPUT] + first, values);
    store_floats(TYPE, PACK, VIEW(void, output), starts[ROW_OUTPUT] + second, values + PACK);
}

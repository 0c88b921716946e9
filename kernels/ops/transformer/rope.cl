// RoPE on rows of TYPE, which DIMS dimensions locate. A thread turns PAIRS pairs at a time, TURNS
// times. They are in two packs if they pair the row's HALVES, and else in one.
#include "ops/pack.h"
#include "ops/transformer/maths.h"

#define PACKS (HALVES ? 2 : 1)
#define PACK (2 * PAIRS / PACKS)

KERNEL rope(MEMORY(input), MEMORY(cosines), MEMORY(sines), MEMORY(output),
            rope_parameters parameters)
{
    const i64 half_width = parameters.layout.columns / 2;
    const u64 row_items = (u64)half_width / PAIRS;
    const u64 items = parameters.layout.rows * row_items;
    const u64 start = GROUP_INDEX * TURNS * THREADS + THREAD_INDEX;
    i64 targets[TURNS];
    pack values[TURNS][PACKS];
    pack tables[TURNS][2];

    // All loads come first. The compiler may not move them above stores that could be in place.
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        const u64 item = start + turn * THREADS;
        if (item < items) {
            const u64 row = quotient(item, row_items);
            const i64 place = item - row * row_items;
            i64 starts[ROW_SLOTS];
            find_row(&parameters.layout, DIMS, row, starts);
            UNROLLED
            for (int i = 0; i < PACKS; i++) {
                const i64 source = starts[0] + place * PACK + i * half_width;
                values[turn][i] = load_pack(TYPE, PACK, VIEW(void, input), source);
            }
            tables[turn][0] =
                load_pack(FP32, PAIRS, VIEW(void, cosines), starts[1] + place * PAIRS);
            tables[turn][1] = load_pack(FP32, PAIRS, VIEW(void, sines), starts[2] + place * PAIRS);
            targets[turn] = starts[ROW_OUTPUT] + place * PACK;
        }
    }

    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        if (start + turn * THREADS < items) {
            float turned[2 * PAIRS];
            UNROLLED
            for (int i = 0; i < 2 * PAIRS; i++) {
                turned[i] = pack_float(TYPE, &values[turn][i / PACK], i % PACK);
            }
            UNROLLED
            for (int i = 0; i < PAIRS; i++) {
                turn_pair(pack_float(FP32, &tables[turn][0], i),
                          pack_float(FP32, &tables[turn][1], i) * parameters.direction,
                          &turned[HALVES ? i : 2 * i], &turned[HALVES ? PAIRS + i : 2 * i + 1]);
            }
            UNROLLED
            for (int i = 0; i < PACKS; i++) {
                store_floats(TYPE, PACK, VIEW(void, output), targets[turn] + i * half_width,
                             &turned[i * PACK]);
            }
        }
    }
}

// A stretch is as much of a row as a team holds in its registers: TURNS packs of PACK elements for
// each seat. Here is what one thread does with its part.
#ifndef OPS_TRANSFORMER_STRETCH_H
#define OPS_TRANSFORMER_STRETCH_H

#include "ops/pack.h"
#include "ops/transformer/seats.h"

#define STRETCH (SEATS * TURNS * PACK)

typedef struct place {
    i64 column; // Of the thread's first pack. A skew may make it negative.
    int left;   // The columns from there to the row's end, or at least to the stretch's.
} place;

// As they are stored.
typedef struct held {
    pack inputs[INPUTS][TURNS];
    pack weights[TURNS];
} held;

FUNCTION place find_place(i64 columns, int skew, i64 stretch)
{
    const int start = (int)SEAT * PACK - skew;
    const i64 rest = columns - stretch * STRETCH;
    place found = {stretch * STRETCH + start,
                   (int)(LONG && rest > 2 * STRETCH ? 2 * STRETCH : rest) - start};
    FORGET("+l", found.column); // Or it works out each turn's address by itself.
    return found;
}

FUNCTION int turn_start(int turn)
{
    return turn * SEATS * PACK;
}

// A row that is held has no more turns than it needs, so most of them need no test.
FUNCTION bool is_before_end(place own, int turn, int i)
{
    return (!LONG && turn < TURNS - 1 - SKEWED) || turn_start(turn) + i < own.left;
}

// Nothing is converted yet, so that all the loads are under way before the first is waited for.
// Packs past the row's end get values that add nothing to its summary.
FUNCTION void fetch(int type, GLOBAL const char *row, place own, pack *fetched)
{
    const u32 minus_infinity = TYPE == FP32 ? 0xff800000 : TYPE == BF16 ? 0xff80ff80 : 0xfc00fc00;
    GLOBAL const char *start = row + own.column * type_size(type);
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        UNROLLED
        for (int word = 0; word < PACK; word++) {
            fetched[turn].words[word] = has_peak(OPERATION) ? minus_infinity : 0;
        }
        if (is_before_end(own, turn, 0)) {
            fetched[turn] = load_pack(type, PACK, start, turn_start(turn));
        }
    }
}

FUNCTION column column_at(const held *loaded, int turn, int i)
{
    const column at = {
        pack_float(TYPE, &loaded->inputs[0][turn], i),
        INPUTS > 1 ? pack_float(TYPE, &loaded->inputs[1 % INPUTS][turn], i) : 0,
        INPUTS > 2 ? pack_float(TYPE, &loaded->inputs[2 % INPUTS][turn], i) : 0,
        has_weight(OPERATION) ? pack_float(WEIGHT, &loaded->weights[turn], i) : 0,
    };
    return at;
}

// Converting twice is cheaper than the registers that the compiler would keep the floats in.
FUNCTION void forget_floats(held *loaded)
{
    UNROLLED
    for (int i = 0; i < TURNS * PACK; i++) {
        UNROLLED
        for (int slot = 0; slot < INPUTS; slot++) {
            FORGET("+r", loaded->inputs[slot][i / PACK].words[i % PACK * type_size(TYPE) / 4]);
        }
        if (has_weight(OPERATION)) {
            FORGET("+r", loaded->weights[i / PACK].words[i % PACK * type_size(WEIGHT) / 4]);
        }
    }
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800 && TYPE != FP32 && PACK > 1

// The first turns, which need no test for the row's end, are compared two elements at a time.
#define PAIRED_TURNS (!SKEWED ? TURNS : LONG || TURNS < 3 ? 1 : TURNS - 2)

FUNCTION u32 greater_pair(u32 one, u32 other)
{
    if (TYPE == BF16) {
        asm("max.bf16x2 %0, %0, %1;" : "+r"(one) : "r"(other));
    } else {
        asm("max.f16x2 %0, %0, %1;" : "+r"(one) : "r"(other));
    }
    return one;
}

#else

#define PAIRED_TURNS 1
#define greater_pair(one, other) (one)

#endif

FUNCTION void find_peaks(const pack *packs, place own, summary *parts)
{
    pack greatest = packs[0];
    UNROLLED
    for (int i = PACK; i < PAIRED_TURNS * PACK; i += 2) {
        const int word = i % PACK / 2;
        greatest.words[word] = greater_pair(greatest.words[word], packs[i / PACK].words[word]);
    }
    UNROLLED
    for (int i = (PAIRED_TURNS - 1) * PACK; i < TURNS * PACK; i++) {
        const pack *source = i < PAIRED_TURNS * PACK ? &greatest : &packs[i / PACK];
        summary *part = &parts[i % THREAD_PARTS];
        if (!SKEWED || is_before_end(own, i / PACK, i % PACK)) {
            part->peak = greater_number(pack_float(TYPE, source, i % PACK), part->peak);
        }
    }
}

FUNCTION summary summarize(const held *loaded, place own, int skew)
{
    summary parts[THREAD_PARTS];
    UNROLLED
    for (int i = 0; i < THREAD_PARTS; i++) {
        parts[i] = empty_summary();
    }
    if (has_peak(OPERATION)) {
        find_peaks(loaded->inputs[0], own, parts);
    }
    UNROLLED
    for (int i = 0; i < TURNS * PACK; i++) {
        if (!SKEWED || is_before_end(own, i / PACK, i % PACK)) {
            note_column(OPERATION, column_at(loaded, i / PACK, i % PACK), &parts[i % THREAD_PARTS]);
        }
    }
    return merge_parts(parts, skew);
}

// With a skew, a row's first and last packs also hold what is not its own.
FUNCTION void store_turn(GLOBAL char *start, place own, int turn, const float *results)
{
    const int first = turn == 0 && own.column < 0 ? (int)-own.column : 0;
    if (!SKEWED || (first == 0 && is_before_end(own, turn, PACK - 1))) {
        store_floats(TYPE, PACK, start, turn_start(turn), results);
        return;
    }
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        if (i >= first && is_before_end(own, turn, i)) {
            store_floats(TYPE, 1, start, turn_start(turn) + i, &results[i]);
        }
    }
}

// Also adds to `slopes`, the thread's part of the weight's gradient.
FUNCTION void write_stretch(const held *loaded, place own, factors found, GLOBAL char *row,
                            float *slopes)
{
    GLOBAL char *start = row + own.column * type_size(TYPE);
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        if (is_before_end(own, turn, 0)) {
            float results[PACK];
            UNROLLED
            for (int i = 0; i < PACK; i++) {
                results[i] = result(OPERATION, column_at(loaded, turn, i), found);
                slopes[turn * PACK + i] += weight_slope(column_at(loaded, turn, i), found);
            }
            store_turn(start, own, turn, results);
        }
    }
}

#endif

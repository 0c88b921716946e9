// The one kernel of softmax, RMSNorm and cross-entropy: OPERATION on rows of TYPE, which DIMS
// dimensions locate. There are INPUTS inputs, a weight of type WEIGHT, and an output if WRITES.
//
// A stretch is what a team holds in its registers: TURNS packs of PACK elements for each thread.
// A row that fits in one is read once. One that is LONG is read twice, the second time from its
// end, as that is what the caches still have.
#include "ops/pack.h"
#include "ops/transformer/team.h"

#define STRETCH (TEAM * TURNS * PACK)
#define SUMS_WEIGHT_SLOPES (OPERATION == RMS_NORM_BACKWARD)

// A thread's place in a stretch of a row.
typedef struct place {
    i64 column; // Of its first pack.
    int left;   // The columns from there on, to the end of the stretch or the row.
} place;

typedef struct held {
    pack inputs[TURNS][INPUTS];
} held;

FUNCTION place find_place(i64 columns, i64 stretch)
{
    const i64 rest = columns - stretch * STRETCH;
    const place found = {stretch * STRETCH + LANE * PACK,
                         (int)(LONG && rest > STRETCH ? STRETCH : rest) - (int)LANE * PACK};
    return found;
}

FUNCTION int turn_start(int turn)
{
    return turn * TEAM * PACK;
}

// Past the row's end it is `filler`.
FUNCTION pack fetch(int type, GLOBAL const void *array, i64 start, place own, int turn, u32 filler)
{
    pack fetched;
    UNROLLED
    for (int word = 0; word < PACK; word++) {
        fetched.words[word] = filler;
    }
    if (turn_start(turn) < own.left) {
        fetched = load_pack(type, PACK, array, start + own.column + turn_start(turn));
    }
    return fetched;
}

// Nothing is converted yet, so that all the loads are under way before the first is waited for.
FUNCTION void load_stretch(GLOBAL const void *const *inputs, const i64 *starts, place own,
                           held *loaded)
{
    const u32 minus_infinity = TYPE == FP32 ? 0xff800000 : TYPE == BF16 ? 0xff80ff80 : 0xfc00fc00;
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        UNROLLED
        for (int slot = 0; slot < INPUTS; slot++) {
            loaded->inputs[turn][slot] = fetch(TYPE, inputs[slot], starts[slot], own, turn,
                                               has_peak(OPERATION) ? minus_infinity : 0);
        }
    }
}

FUNCTION void unpack(const held *loaded, GLOBAL const void *weight, place own, int turn,
                     column *columns)
{
    const pack *packs = loaded->inputs[turn];
    const pack weights = has_weight(OPERATION) ? fetch(WEIGHT, weight, 0, own, turn, 0) : packs[0];
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        columns[i].a = pack_float(TYPE, &packs[0], i);
        columns[i].b = INPUTS > 1 ? pack_float(TYPE, &packs[1 % INPUTS], i) : 0;
        columns[i].c = INPUTS > 2 ? pack_float(TYPE, &packs[2 % INPUTS], i) : 0;
        columns[i].weight = pack_float(WEIGHT, &weights, i);
    }
}

FUNCTION summary summarize(const held *loaded, GLOBAL const void *weight, place own)
{
    summary part = empty_summary();
    UNROLLED
    for (int i = 0; i < (has_peak(OPERATION) ? TURNS * PACK : 0); i++) {
        const float value = pack_float(TYPE, &loaded->inputs[i / PACK][0], i % PACK);
        part.peak = greater_number(value, part.peak);
    }
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        column columns[PACK];
        unpack(loaded, weight, own, turn, columns);
        UNROLLED
        for (int i = 0; i < PACK; i++) {
            note_column(OPERATION, columns[i], &part);
        }
    }
    return part;
}

// Also adds to `slopes`, the thread's part of the weight's gradient.
FUNCTION void write_stretch(const held *loaded, GLOBAL const void *weight, place own, factors row,
                            GLOBAL void *output, i64 start, float *slopes)
{
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        column columns[PACK];
        float results[PACK];
        unpack(loaded, weight, own, turn, columns);
        if (turn_start(turn) < own.left) {
            UNROLLED
            for (int i = 0; i < PACK; i++) {
                results[i] = result(OPERATION, columns[i], row);
                slopes[turn * PACK + i] += weight_slope(columns[i], row);
            }
            store_floats(TYPE, PACK, output, start + own.column + turn_start(turn), results);
        }
    }
}

// ---- The weight's gradient. Each group leaves a row of partial sums, for another launch to add.

// Adds what is in `sums` already, unless this `is_first`. Leaves `slopes` zero.
FUNCTION void flush_slopes(float *slopes, place own, bool is_first, GLOBAL float *sums)
{
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn_start(turn) < own.left) {
            float totals[PACK] = {0};
            if (!is_first) {
                load_floats(FP32, PACK, sums, own.column + turn_start(turn), totals);
            }
            UNROLLED
            for (int i = 0; i < PACK; i++) {
                totals[i] += slopes[turn * PACK + i];
                slopes[turn * PACK + i] = 0;
            }
            store_floats(FP32, PACK, sums, own.column + turn_start(turn), totals);
        }
    }
}

// For a group of several teams.
FUNCTION void flush_group_slopes(const float *slopes, i64 columns, GLOBAL float *sums,
                                 SHARED_POINTER float *scratch)
{
    UNROLLED
    for (int i = 0; i < TURNS * PACK; i++) {
        const u32 start = THREAD_INDEX / TEAM * STRETCH + LANE * PACK;
        scratch[start + turn_start(i / PACK) + i % PACK] = slopes[i];
    }
    BARRIER();
    for (u32 index = THREAD_INDEX; index < columns; index += THREADS) {
        float total = 0;
        for (int team = 0; team < GROUP_TEAMS; team++) {
            total += scratch[team * STRETCH + index];
        }
        sums[index] = total;
    }
}

// ---- Rows

typedef struct arrays {
    GLOBAL const void *inputs[ROW_INPUTS];
    GLOBAL void *output;
    GLOBAL const void *weight;
    GLOBAL const void *labels;
    GLOBAL float *losses;
    GLOBAL index_fault *fault;
    GLOBAL float *sums;
} arrays;

// A team that is past the last row has no columns, but must still reach the barriers.
FUNCTION void do_row(const arrays *given, const row_parameters *parameters, i64 row, bool is_first,
                     float *slopes, SHARED_POINTER summary *scratch)
{
    const i64 columns = row < parameters->layout.rows ? parameters->layout.columns : 0;
    const i64 last = LONG ? (columns + STRETCH - 1) / STRETCH - 1 : 0;
    i64 starts[ROW_SLOTS];
    find_row(&parameters->layout, DIMS, row, starts);
    const bool has_label = OPERATION == CROSS_ENTROPY && columns > 0;
    target wanted = {has_label ? load_label(parameters->label_type, given->labels, row) : 0, 0};

    held loaded;
    summary whole = empty_summary();
    for (i64 stretch = 0; stretch <= last; stretch++) {
        const place own = find_place(columns, stretch);
        load_stretch(given->inputs, starts, own, &loaded);
        const summary part = summarize(&loaded, given->weight, own);
        whole = LONG ? merge(OPERATION, whole, part) : part;
    }
    // The thread that will write the label's column is the one that can safely read it.
    const bool owns_label = has_label && LANE == (u32)wanted.label / PACK % TEAM;
    if (owns_label && is_in_range(wanted.label, columns)) {
        wanted.logit = load_float(TYPE, given->inputs[0], starts[0] + wanted.label);
    }
    whole = merge_team(whole, scratch);

    const factors found = find_factors(OPERATION, whole, columns, parameters->scalar, wanted.label);
    for (i64 stretch = last; WRITES && stretch >= 0; stretch--) {
        const place own = find_place(columns, stretch);
        if (stretch < last) {
            load_stretch(given->inputs, starts, own, &loaded);
        }
        write_stretch(&loaded, given->weight, own, found, given->output, starts[ROW_OUTPUT],
                      slopes);
        if (SUMS_WEIGHT_SLOPES && LONG) {
            flush_slopes(slopes, own, is_first, given->sums);
        }
    }
    if (owns_label) {
        given->losses[row] = find_loss(wanted, whole, row, columns, given->fault);
    }
    if (owns_label && WRITES && is_in_range(wanted.label, columns)) {
        const float slope = label_slope(wanted, whole, parameters->scalar);
        store_floats(TYPE, 1, given->output, starts[ROW_OUTPUT] + wanted.label, &slope);
    }
}

// `side` is the weight or the labels, and `totals` the weight's partial sums or the losses.
TEAM_KERNEL rows(MEMORY(a), MEMORY(b), MEMORY(c), MEMORY(output), MEMORY(side), MEMORY(totals),
                 MEMORY(fault), row_parameters parameters)
{
    SHARED summary scratch[TEAM_SCRATCH];
    start_team();
    const i64 columns = parameters.layout.columns;
    const arrays given = {
        {VIEW(void, a), VIEW(void, b), VIEW(void, c)},
        VIEW(void, output),
        VIEW(void, side),
        VIEW(void, side),
        VIEW(float, totals),
        VIEW(index_fault, fault),
        VIEW(float, totals) + GROUP_INDEX * columns,
    };
    const i64 rounds = SUMS_WEIGHT_SLOPES ? parameters.rounds : 1;
    const i64 first = GROUP_INDEX / TEAM_GROUPS * rounds * GROUP_TEAMS + THREAD_INDEX / TEAM;
    float slopes[TURNS * PACK] = {0};
    for (i64 round = 0; round < rounds; round++) {
        do_row(&given, &parameters, first + round * GROUP_TEAMS, round == 0, slopes, scratch);
    }

#if SUMS_WEIGHT_SLOPES && GROUP_TEAMS > 1
    SHARED float group_slopes[GROUP_TEAMS * STRETCH];
    flush_group_slopes(slopes, columns, given.sums, group_slopes);
#elif SUMS_WEIGHT_SLOPES && !LONG
    flush_slopes(slopes, find_place(columns, 0), true, given.sums);
#endif
}

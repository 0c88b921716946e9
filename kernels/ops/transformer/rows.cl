// The one kernel of softmax, RMSNorm and cross-entropy: OPERATION on rows of TYPE, which DIMS
// dimensions locate. There are INPUTS inputs, a weight of type WEIGHT, and an output if WRITES.
//
// A row that fits in its team's registers is read once. One that is LONG is read twice, the second
// time from its end, as that is what the caches still have.
#include "ops/transformer/stretch.h"

#define SUMS_WEIGHT_SLOPES (OPERATION == RMS_NORM_BACKWARD)
#define MAY_PASS_LAST_ROW (GROUP_TEAMS > 1 || SUMS_WEIGHT_SLOPES)

typedef struct arrays {
    GLOBAL const char *inputs[ROW_INPUTS];
    GLOBAL char *output;
    GLOBAL const char *weight;
    GLOBAL const char *labels;
    GLOBAL float *losses;
    GLOBAL index_fault *fault;
    GLOBAL float *sums; // The group's, of the weight's gradient.
} arrays;

// ---- The weight's gradient. Each group leaves a row of partial sums, for another launch to add.

// Adds what is in `sums` already, unless this `is_first`. Leaves `slopes` zero.
FUNCTION void flush_slopes(float *slopes, place own, bool is_first, GLOBAL float *sums)
{
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        if (is_before_end(own, turn, 0)) {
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
        const u32 start = THREAD_INDEX / TEAM * STRETCH + SEAT * PACK;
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

FUNCTION arrays move_to_row(arrays moved, const row_layout *layout, i64 row)
{
    i64 starts[ROW_SLOTS];
    find_row(layout, DIMS, row, starts);
    UNROLLED
    for (int slot = 0; slot < INPUTS; slot++) {
        moved.inputs[slot] += starts[slot] * type_size(TYPE);
    }
    moved.output += starts[ROW_OUTPUT] * type_size(TYPE);
    return moved;
}

FUNCTION void load_stretch(const arrays *row, place own, held *loaded)
{
    UNROLLED
    for (int slot = 0; slot < INPUTS; slot++) {
        fetch(TYPE, row->inputs[slot], own, loaded->inputs[slot]);
    }
    if (has_weight(OPERATION)) {
        fetch(WEIGHT, row->weight, own, loaded->weights);
    }
}

FUNCTION void do_row(arrays all, const row_parameters *parameters, i64 index, bool is_first,
                     float *slopes, SHARED_POINTER team_scratch *scratch)
{
    // A team that is past the last row reads that one, as it must still reach the barriers.
    const bool has_row = !MAY_PASS_LAST_ROW || index < parameters->layout.rows;
    const bool is_writer = has_row && HAS_SEAT;
    index = has_row ? index : parameters->layout.rows - 1;
    const arrays row = move_to_row(all, &parameters->layout, index);
    const int skew = SKEWED ? (u64)row.inputs[0] / type_size(TYPE) % PACK : 0;
    const i64 columns = parameters->layout.columns;
    const i64 last = LONG ? (columns + MOST_SKEW - 1) / STRETCH : 0;
    label_words words = {0, 0};
    if (OPERATION == CROSS_ENTROPY) {
        words = load_label(parameters->label_type, row.labels, index);
        START_LOADS();
    }

    held loaded;
    summary whole = empty_summary();
    for (i64 stretch = 0; stretch <= last; stretch++) {
        const place own = find_place(columns, skew, stretch);
        load_stretch(&row, own, &loaded);
        const summary part = summarize(&loaded, own, skew);
        whole = LONG ? merge(OPERATION, whole, part) : part;
    }
    whole = merge_team(whole, scratch);
    forget_floats(&loaded);

    // The thread that will write the label's column is the one that can safely read it.
    const i64 label = to_label(parameters->label_type, words);
    const bool owns_label =
        OPERATION == CROSS_ENTROPY && is_writer && SEAT == ((u64)label + skew) / PACK % SEATS;
    pack logit = {{0}};
    if (owns_label && is_in_range(label, columns)) {
        logit = load_pack(TYPE, 1, row.inputs[0], label);
    }
    const factors found = find_factors(OPERATION, whole, columns, parameters->scalar, label);
    for (i64 stretch = last; WRITES && is_writer && stretch >= 0; stretch--) {
        const place own = find_place(columns, skew, stretch);
        if (stretch < last) {
            load_stretch(&row, own, &loaded);
        }
        write_stretch(&loaded, own, found, row.output, slopes);
        if (SUMS_WEIGHT_SLOPES && LONG) {
            flush_slopes(slopes, own, is_first, row.sums);
        }
    }
    if (owns_label) {
        const target wanted = {label, pack_float(TYPE, &logit, 0)};
        row.losses[index] = find_loss(wanted, whole, index, columns, row.fault);
        if (WRITES && is_in_range(label, columns)) {
            const float slope = label_slope(wanted, whole, parameters->scalar);
            store_floats(TYPE, 1, row.output, label, &slope);
        }
    }
}

// `side` is the weight or the labels, and `totals` the weight's partial sums or the losses.
TEAM_KERNEL rows(MEMORY(a), MEMORY(b), MEMORY(c), MEMORY(output), MEMORY(side), MEMORY(totals),
                 MEMORY(fault), row_parameters parameters)
{
    SHARED team_scratch scratch;
    start_team(&scratch);
    const i64 columns = parameters.layout.columns;
    const arrays given = {
        {VIEW(char, a), VIEW(char, b), VIEW(char, c)},
        VIEW(char, output),
        VIEW(char, side),
        VIEW(char, side),
        VIEW(float, totals),
        VIEW(index_fault, fault),
        VIEW(float, totals) + GROUP_INDEX * columns,
    };
    const i64 rounds = SUMS_WEIGHT_SLOPES ? parameters.rounds : 1;
    const i64 first = GROUP_INDEX / TEAM_GROUPS * rounds * GROUP_TEAMS + THREAD_INDEX / TEAM;
    float slopes[TURNS * PACK] = {0};
    for (i64 round = 0; round < rounds; round++) {
        do_row(given, &parameters, first + round * GROUP_TEAMS, round == 0, slopes, &scratch);
    }

#if SUMS_WEIGHT_SLOPES && GROUP_TEAMS > 1
    SHARED float group_slopes[GROUP_TEAMS * STRETCH];
    flush_group_slopes(slopes, columns, given.sums, group_slopes);
#elif SUMS_WEIGHT_SLOPES && !LONG
    flush_slopes(slopes, find_place(columns, 0, 0), true, given.sums);
#endif
}

// The CPU's twins of the kernels in kernels/ops/transformer/. A strip of each input is converted,
// then worked on, then stored, so that there is no loop for each pair of a type and an operation.
#define NUMBER FP32

#include "base/arithmetic.h"
#include "single/ops/elementwise/host_strips.h"
#include "single/ops/transformer/transformer.h"
#include "single/runtime/host_kernel.h"

#include "ops/transformer/maths.h"

enum { SUM_LANES = 16 };

static void load_floats(int type, const void *array, i64 start, int count, float *strip)
{
    load_strip(type, (const char *)array + start * type_size(type), 1, count, strip);
}

static void store_floats(int type, void *array, i64 start, int count, const float *strip)
{
    store_strip(type, (char *)array + start * type_size(type), 1, count, strip);
}

// ---- Softmax, RMSNorm and cross-entropy

typedef struct host_row {
    const host_launch *launch;
    const row_parameters *parameters;
    i64 starts[ROW_SLOTS];
    float inputs[ROW_INPUTS][STRIP]; // Zero where there is none.
    float weights[STRIP];
} host_row;

static void load_columns(host_row *row, i64 first, int count)
{
    const row_parameters *given = row->parameters;
    for (int slot = 0; slot < given->inputs; slot++) {
        load_floats(given->type, row->launch->memory[slot], row->starts[slot] + first, count,
                    row->inputs[slot]);
    }
    if (has_weight(given->operation)) {
        load_floats(given->weight_type, row->launch->memory[ROW_SIDE], first, count, row->weights);
    }
}

FUNCTION column column_at(const host_row *row, int i)
{
    return (column){row->inputs[0][i], row->inputs[1][i], row->inputs[2][i], row->weights[i]};
}

// Many short sums are more exact than a long one, and the processor works on them at once.
FUNCTION summary summarize_strip(int operation, const host_row *row, int count)
{
    summary part = empty_summary();
    for (int i = 0; has_peak(operation) && i < count; i++) {
        part.peak = greater_number(row->inputs[0][i], part.peak);
    }
    for (int first = 0; first < count; first += SUM_LANES) {
        summary run = {.peak = part.peak};
        for (int i = first; i < smaller(first + SUM_LANES, count); i++) {
            note_column(operation, column_at(row, i), &run);
        }
        part.sum += run.sum;
        part.dot += run.dot;
    }
    return part;
}

// By halves, so that the error grows only with the logarithm of the length.
// NOLINTNEXTLINE(misc-no-recursion)
static summary summarize(host_row *row, i64 first, i64 count)
{
    const int operation = row->parameters->operation;
    if (count > STRIP) {
        const i64 half = round_up(count / 2, SUM_LANES);
        const summary front = summarize(row, first, half);
        return merge(operation, front, summarize(row, first + half, count - half));
    }
    load_columns(row, first, (int)count);
    return summarize_strip(operation, row, (int)count);
}

// Adds the row's part of the weight's gradient to `sums`, unless that is null.
static void write_row(host_row *row, factors found, float *sums)
{
    const row_parameters *given = row->parameters;
    const int operation = given->operation;
    for (i64 first = 0; first < given->layout.columns; first += STRIP) {
        const int count = (int)smaller(STRIP, given->layout.columns - first);
        if (given->layout.columns > STRIP) {
            load_columns(row, first, count);
        }
        float results[STRIP];
        for (int i = 0; i < count; i++) {
            results[i] = result(operation, column_at(row, i), found);
        }
        for (int i = 0; sums && i < count; i++) {
            sums[first + i] += weight_slope(column_at(row, i), found);
        }
        store_floats(given->type, row->launch->memory[ROW_OUTPUT], row->starts[ROW_OUTPUT] + first,
                     count, results);
    }
}

static void do_row(host_row *row, i64 index, float *sums)
{
    const row_parameters *given = row->parameters;
    void *const *memory = row->launch->memory;
    const i64 columns = given->layout.columns;
    find_row(&given->layout, (int)given->layout.dims, index, row->starts);
    const summary whole = summarize(row, 0, columns);

    target wanted = {IGNORED_LABEL, 0};
    if (given->operation == CROSS_ENTROPY) {
        const int type = given->label_type;
        wanted.label = to_label(type, load_label(type, memory[ROW_SIDE], index));
        if (is_in_range(wanted.label, columns)) {
            wanted.logit = load_float(given->type, memory[0], row->starts[0] + wanted.label);
        }
        float *losses = memory[ROW_TOTALS];
        losses[index] = find_loss(wanted, whole, index, columns, memory[ROW_FAULT]);
    }
    if (!given->has_output) {
        return;
    }
    write_row(row, find_factors(given->operation, whole, columns, given->scalar, wanted.label),
              sums);
    if (is_in_range(wanted.label, columns)) {
        store_float(given->type, memory[ROW_OUTPUT], row->starts[ROW_OUTPUT] + wanted.label,
                    label_slope(wanted, whole, given->scalar));
    }
}

FUNCTION void rows_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const row_parameters *given = launch->parameters;
    host_row row = {.launch = launch, .parameters = given};
    for (i64 group = first; group < end; group++) {
        float *sums = NULL;
        if (given->operation == RMS_NORM_BACKWARD) {
            sums = (float *)launch->memory[ROW_TOTALS] + group * given->layout.columns;
            memset(sums, 0, given->layout.columns * sizeof *sums);
        }
        const i64 stop = smaller((group + 1) * given->rounds, given->layout.rows);
        for (i64 index = group * given->rounds; index < stop; index++) {
            do_row(&row, index, sums);
        }
    }
}

HOST_KERNEL_ONCE(rows_versions, rows_groups);
host_function *const *const rows_on_host = rows_versions;

// ---- RoPE

// Turns `count` pairs of the row at `starts`, from pair `first` on.
static void turn_strip(const host_launch *launch, const i64 *starts, i64 first, int count)
{
    const rope_parameters *given = launch->parameters;
    const float *cosines = (const float *)launch->memory[1] + starts[1] + first;
    const float *sines = (const float *)launch->memory[2] + starts[2] + first;
    const bool halves = given->pairs_halves;
    const i64 parts[] = {halves ? first : 2 * first,
                         halves ? given->layout.columns / 2 + first : 2 * first + count};
    float values[2 * STRIP];
    for (i64 i = 0; i < 2; i++) {
        load_floats(given->type, launch->memory[0], starts[0] + parts[i], count,
                    values + i * count);
    }
    for (i64 i = 0; i < count; i++) {
        turn_pair(cosines[i], sines[i] * given->direction, &values[halves ? i : 2 * i],
                  &values[halves ? count + i : 2 * i + 1]);
    }
    for (i64 i = 0; i < 2; i++) {
        store_floats(given->type, launch->memory[ROW_OUTPUT], starts[ROW_OUTPUT] + parts[i], count,
                     values + i * count);
    }
}

FUNCTION void rope_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const rope_parameters *given = launch->parameters;
    const i64 pairs = given->layout.columns / 2;
    const i64 stop = smaller(end * given->group_rows, given->layout.rows);
    for (i64 row = first * given->group_rows; row < stop; row++) {
        i64 starts[ROW_SLOTS] = {0};
        find_row(&given->layout, (int)given->layout.dims, row, starts);
        for (i64 pair = 0; pair < pairs; pair += STRIP) {
            turn_strip(launch, starts, pair, (int)smaller(STRIP, pairs - pair));
        }
    }
}

HOST_KERNEL_ONCE(rope_versions, rope_groups);
host_function *const *const rope_on_host = rope_versions;

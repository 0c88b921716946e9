// Every pass of sweep.h on the CPU, in the arithmetic of NUMBER.
//
// A group's own rows lie side by side in the lanes of vectors. So nothing is ever summed across a
// vector, and the bits are the same for vectors of any length.
#pragma once

#include "base/arithmetic.h"
#include "single/ops/attention/host.h"
#include "single/ops/elementwise/host.h"

#include "ops/elementwise/numbers.h"

enum { LANES = HOST_OWN_ROWS, SWEPT = 32, AT_ONCE = 4, MOST_WIDTH = INSTEP_MAX_ATTENTION_WIDTH };

typedef number lanes[LANES];
typedef number swept_rows[SWEPT][MOST_WIDTH];

typedef struct group {
    const host_launch *launch;
    const sweep_parameters *job;
    share own;
    int rows;
    int padded_width; // With zeros, to a multiple of AT_ONCE.
    // Transposed: each has a vector for each column.
    lanes probes[MOST_WIDTH];
    lanes payloads[MOST_WIDTH];
    lanes probe_sums[MOST_WIDTH];
    lanes payload_sums[MOST_WIDTH];
    lanes tops; // In the backward passes, the log sums.
    lanes totals;
    lanes offsets;

    // The step's.
    swept_rows swept_probes;
    swept_rows swept_payloads;
    lanes scores[SWEPT];
    lanes slopes[SWEPT];
} group;

// For x up to about 0. Unlike expf it vectorises, and it is as good to within two roundings.
FUNCTION number decay(number x)
{
#if NUMBER == FP64
    return exp(x);
#else
    const float rounder = 0x1.8p23F;
    const float shifted = x * 0x1.715476p0F + rounder;
    const float doublings = shifted - rounder;
    const float rest = x - doublings * 0x1.62e4p-1F - doublings * 0x1.7f7d1cp-20F;
    float series = 1.0F / 720 + rest * (1.0F / 5040);
    series = 1.0F / 6 + rest * (1.0F / 24 + rest * (1.0F / 120 + rest * series));
    series = 1 + rest * (1 + rest * (0.5F + rest * series));
    return x < -87 ? 0 : series * bits_float((float_bits(shifted) + 127) << 23);
#endif
}

// ---- Rows

// The tests of the type stand outside the loops, so that those vectorise.
FUNCTION void load_row(const group *at, int matrix, i64 head, int row, number *restrict values)
{
    const sweep_parameters *job = at->job;
    const void *array = at->launch->memory[matrix];
    const i64 start = row_start(job, matrix, at->own.batch, head, row);
    if (NUMBER == FP64 || !is_half(job->type)) {
        for (int i = 0; i < job->width; i++) {
            values[i] = ((const number *)array)[start + i];
        }
    } else if (job->type == BF16) {
        for (int i = 0; i < job->width; i++) {
            values[i] = load_float(BF16, array, start + i);
        }
    } else {
        for (int i = 0; i < job->width; i++) {
            values[i] = load_float(FP16, array, start + i);
        }
    }
    for (int i = job->width; i < at->padded_width; i++) {
        values[i] = 0;
    }
}

static void load_own(const group *at, int matrix, lanes *columns)
{
    memset(columns, 0, at->padded_width * sizeof(lanes));
    for (int lane = 0; lane < at->rows; lane++) {
        number row[MOST_WIDTH];
        load_row(at, matrix, at->own.head, at->own.row + lane, row);
        for (int i = 0; i < at->job->width; i++) {
            columns[i][lane] = row[i];
        }
    }
}

static void store_own(const group *at, int matrix, int lane, lanes *sums, number factor)
{
    const sweep_parameters *job = at->job;
    const i64 start = row_start(job, matrix, at->own.batch, at->own.head, at->own.row + lane);
    for (int i = 0; i < job->width; i++) {
        const number value = factor == 0 ? 0 : sums[i][lane] * factor;
        store_bits(job->type, at->launch->memory[matrix], start + i, to_bits(job->type, value));
    }
}

FUNCTION void load_swept(const group *at, int matrix, i64 head, int first, swept_rows rows)
{
    for (int j = 0; j < SWEPT; j++) {
        if (first + j < at->own.end_of_swept_rows) {
            load_row(at, matrix, head, first + j, rows[j]);
        } else {
            memset(rows[j], 0, at->padded_width * sizeof(number));
        }
    }
}

// ---- Products

// sums[i] += left[i * across + k * along] right[k], for each i below `count` and k below `depth`.
FUNCTION void add_products(const number *left, int across, int along, lanes *right, int count,
                           int depth, lanes *sums)
{
    for (i64 first = 0; first < count; first += AT_ONCE) {
        lanes held[AT_ONCE];
        memcpy(held, sums[first], sizeof held);
        for (i64 k = 0; k < depth; k++) {
            for (int i = 0; i < AT_ONCE; i++) {
                const number factor = left[(first + i) * across + k * along];
#pragma omp simd
                for (int lane = 0; lane < LANES; lane++) {
                    held[i][lane] += factor * right[k][lane];
                }
            }
        }
        memcpy(sums[first], held, sizeof held);
    }
}

FUNCTION void multiply_rows(const group *at, lanes *own, swept_rows swept, lanes *products)
{
    memset(products, 0, SWEPT * sizeof(lanes));
    add_products(swept[0], MOST_WIDTH, 1, own, SWEPT, at->job->width, products);
}

FUNCTION void add_rows(const group *at, lanes *factors, swept_rows swept, lanes *sums)
{
    add_products(swept[0], 1, MOST_WIDTH, factors, at->padded_width, SWEPT, sums);
}

// ---- The passes

// Turns scores into weights that are relative to each row's top score so far, and brings what has
// been summed up to date with that.
FUNCTION void weigh_forward(group *at, int first)
{
    const sweep_parameters job = *at->job;
    lanes tops;
    memcpy(tops, at->tops, sizeof tops);
    for (int j = 0; j < SWEPT; j++) {
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++) {
            const bool counts = is_seen(&job, PASS_OUTPUT, at->own.row + lane, first + j);
            const number scaled = at->scores[j][lane] * (number)job.scale;
            const number score = at->scores[j][lane] = counts ? scaled : -INFINITY;
            tops[lane] = score > tops[lane] ? score : tops[lane];
        }
    }
    lanes fading;
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++) {
        const number base = tops[lane] == -INFINITY ? 0 : tops[lane];
        fading[lane] = decay(at->tops[lane] - base);
        at->totals[lane] *= fading[lane];
        at->tops[lane] = tops[lane];
        tops[lane] = base;
    }
    for (int j = 0; j < SWEPT; j++) {
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++) {
            at->scores[j][lane] = decay(at->scores[j][lane] - tops[lane]);
            at->totals[lane] += at->scores[j][lane];
        }
    }
    for (int i = 0; i < job.width; i++) {
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++) {
            at->payload_sums[i][lane] *= fading[lane];
        }
    }
}

// Turns scores into weights, and the payloads' products into slopes.
FUNCTION void weigh_backward(group *at, int pass, i64 head, int first)
{
    const sweep_parameters job = *at->job;
    const number *notes = at->launch->memory[NOTES];
    for (int j = 0; j < SWEPT; j++) {
        const int query = (int)smaller(first + j, job.swept_rows - 1);
        for (int lane = 0; pass & OWNS_KEYS && lane < LANES; lane++) {
            at->tops[lane] = notes[2 * query_index(&job, pass, at->own.batch, head, query)];
            at->offsets[lane] = notes[2 * query_index(&job, pass, at->own.batch, head, query) + 1];
        }
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++) {
            const bool counts = is_seen(&job, pass, at->own.row + lane, first + j);
            const number weight = decay(at->scores[j][lane] * (number)job.scale - at->tops[lane]);
            const number slope = weight * (at->slopes[j][lane] - at->offsets[lane]);
            at->scores[j][lane] = counts ? weight : 0;
            at->slopes[j][lane] = counts ? slope : 0;
        }
    }
}

FUNCTION void take_step(group *at, i64 head, int first)
{
    const int pass = at->job->pass;
    load_swept(at, SWEPT_PROBES, head, first, at->swept_probes);
    load_swept(at, SWEPT_PAYLOADS, head, first, at->swept_payloads);
    multiply_rows(at, at->probes, at->swept_probes, at->scores);
    if (pass == PASS_OUTPUT) {
        weigh_forward(at, first);
    } else {
        multiply_rows(at, at->payloads, at->swept_payloads, at->slopes);
        if (pass == PASS_QUERIES) {
            weigh_backward(at, PASS_QUERIES, head, first);
        } else {
            weigh_backward(at, PASS_KEYS, head, first);
        }
        add_rows(at, at->slopes, at->swept_probes, at->probe_sums);
    }
    if (pass & SUMS_PAYLOADS) {
        add_rows(at, at->scores, at->swept_payloads, at->payload_sums);
    }
}

static void take_notes(group *at)
{
    const i64 query = query_index(at->job, PASS_QUERIES, at->own.batch, at->own.head, at->own.row);
    number *notes = at->launch->memory[NOTES];
    load_own(at, PAYLOAD_SUMS, at->payload_sums);
    for (int lane = 0; lane < at->rows; lane++) {
        for (int i = 0; i < at->job->width; i++) {
            at->offsets[lane] += at->payload_sums[i][lane] * at->payloads[i][lane];
        }
        at->tops[lane] = ((const number *)at->launch->memory[LOG_SUMS])[query + lane];
        notes[2 * (query + lane)] = at->tops[lane];
        notes[2 * (query + lane) + 1] = at->offsets[lane];
    }
}

__attribute__((noinline)) static void start_group(group *at, i64 index)
{
    const sweep_parameters *job = at->job;
    at->own = find_share(job, job->pass, LANES, index);
    at->rows = (int)smaller(at->own.rows, LANES);
    at->padded_width = (int)round_up(job->width, AT_ONCE);
    memset(at->probe_sums, 0, at->padded_width * sizeof(lanes));
    memset(at->payload_sums, 0, at->padded_width * sizeof(lanes));
    for (int lane = 0; lane < LANES; lane++) {
        at->tops[lane] = -INFINITY;
        at->totals[lane] = at->offsets[lane] = 0;
    }
    load_own(at, OWN_PROBES, at->probes);
    if (job->pass != PASS_OUTPUT) {
        load_own(at, OWN_PAYLOADS, at->payloads);
    }
    if (job->pass == PASS_QUERIES) {
        take_notes(at);
    }
}

__attribute__((noinline)) static void finish_group(group *at)
{
    const sweep_parameters *job = at->job;
    for (int lane = 0; lane < at->rows; lane++) {
        const number total = job->pass == PASS_OUTPUT ? at->totals[lane] : 1;
        if (job->pass & SUMS_PAYLOADS) {
            store_own(at, PAYLOAD_SUMS, lane, at->payload_sums, total == 0 ? 0 : 1 / total);
        }
        if (job->pass & SUMS_PROBES) {
            store_own(at, PROBE_SUMS, lane, at->probe_sums, (number)job->scale);
        }
        if (job->pass == PASS_OUTPUT && job->keeps_log_sums) {
            const i64 query =
                query_index(job, PASS_OUTPUT, at->own.batch, at->own.head, at->own.row + lane);
            ((number *)at->launch->memory[LOG_SUMS])[query] =
                (number)(at->tops[lane] + log((double)total));
        }
    }
}

FUNCTION void sweep_groups(const host_launch *launch, int64_t first, int64_t end)
{
    _Alignas(64) group at;
    at.launch = launch;
    at.job = launch->parameters;
    for (i64 index = first; index < end; index++) {
        start_group(&at, index);
        for (i64 head = 0; head < at.own.swept_heads; head++) {
            for (int row = at.own.first_swept_row; row < at.own.end_of_swept_rows; row += SWEPT) {
                take_step(&at, at.own.first_swept_head + head, row);
            }
        }
        finish_group(&at);
    }
}

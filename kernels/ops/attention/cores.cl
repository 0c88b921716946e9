// Attention on NVIDIA's tensor cores, for 16-bit types: one PASS of sweep.h.
//
// A warp has 16 of the OWN rows, whose sums stay in its registers. While a step works on SWEPT rows
// in one stage of shared memory, the next step's arrive in the other. A group takes turns at
// products and at exponentials; the other groups of its multiprocessor, RESIDENT in all, keep the
// idle units busy.
#if __CUDA_ARCH__ >= 800

#include "ops/attention/products.h"
#include "ops/attention/sweep.h"

#define LOG2_OF_E 1.44269504088896341
#define NO_SCORE bits_float(FP32_SIGN | FP32_INFINITY)

// Here all logarithms are to the base 2, which the hardware has.
struct __align__(8) note
{
    float log_sum;
    float offset;
};

SHARED room_for_rows own_probes;
SHARED room_for_rows own_payloads;
SHARED tile<SWEPT> swept_probes[2];
SHARED tile<SWEPT> swept_payloads[2];
SHARED __align__(16) note swept_notes[2][SWEPT];

// Of a step.
struct place {
    i64 head;
    int row;
    int stage;
};

// Where a thread is.
struct sweep {
    const sweep_parameters *job;
    char *memories[SWEEP_MEMORIES];
    share own;
    int warp_row;
    int row;     // This thread's first.
    float scale; // Of the scores, for powers of 2.
    place now;
};

FUNCTION float power_of_two(float exponent)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// ---- Rows

FUNCTION rows rows_at(const sweep &at, int matrix, i64 head, int row, int end)
{
    return {(u16 *)at.memories[matrix] + row_start(at.job, matrix, at.own.batch, head, row),
            at.job->strides[matrix][2], end - row};
}

FUNCTION rows own_rows(const sweep &at, int matrix)
{
    return rows_at(at, matrix, at.own.head, at.own.row, at.job->own_rows);
}

FUNCTION bool is_inside(const sweep &at, place step)
{
    return step.row < at.own.end_of_swept_rows &&
           (!(PASS & OWNS_KEYS) || step.head < at.own.first_swept_head + at.own.swept_heads);
}

FUNCTION place next_place(const sweep &at, place step)
{
    const int stage = 1 - step.stage;
    if (PASS & OWNS_KEYS && step.row + SWEPT >= at.own.end_of_swept_rows) {
        return {step.head + 1, at.own.first_swept_row, stage};
    }
    return {step.head, step.row + SWEPT, stage};
}

FUNCTION void fetch(const sweep &at, place step)
{
    if (!is_inside(at, step)) {
        return;
    }
    const int end = at.own.end_of_swept_rows;
    const rows probes = rows_at(at, SWEPT_PROBES, step.head, step.row, end);
    const rows payloads = rows_at(at, SWEPT_PAYLOADS, step.head, step.row, end);
    if (probes.count >= SWEPT) {
        tile_start<true>(swept_probes[step.stage], probes);
        tile_start<true>(swept_payloads[step.stage], payloads);
    } else {
        tile_start<false>(swept_probes[step.stage], probes);
        tile_start<false>(swept_payloads[step.stage], payloads);
    }
    if (PASS & OWNS_KEYS && THREAD_INDEX < SWEPT) {
        const int query = step.row + THREAD_INDEX;
        const i64 index = query_index(at.job, PASS, at.own.batch, step.head, query);
        copy_start<sizeof(note)>(shared_address(&swept_notes[step.stage][THREAD_INDEX]),
                                 (note *)at.memories[NOTES] + index, query < end);
    }
}

// Most steps lie off the diagonal and the edge, and hide nothing.
FUNCTION void hide_unseen(const sweep &at, sums<SWEPT> &scores)
{
    if (is_seen(at.job, PASS, at.warp_row + 15, at.now.row) &&
        is_seen(at.job, PASS, at.warp_row, at.now.row + SWEPT - 1)) {
        return;
    }
    const int column = at.now.row + LANE % 4 * 2;
    EACH(i, SWEPT / 2) {
        const int row = at.row + i / 2 % 2 * 8;
        const int further = i / 4 * 8 + i % 2;
        // Queries beyond the last are zeros, which add nothing.
        if (PASS & OWNS_KEYS ? further < first_seen(at.job, PASS, row) - column
                             : further >= end_of_seen(at.job, PASS, row) - column) {
            scores.at[i] = NO_SCORE;
        }
    }
}

#if PASS == PASS_OUTPUT // ---- Forward

#define ENTRY attention

// A thread's part of the softmax of one row.
struct softmax {
    float top; // The greatest scaled score so far.
    float total;
};

// Turns one row's scores into weights relative to its top. Gives the factor by which the earlier
// ones fade.
FUNCTION float weigh(float scale, float *row, softmax &so_far)
{
    float top = fmaxf(row[0], row[1]);
    EACH(i, SWEPT / 8 - 1) {
        top = fmaxf(top, fmaxf(row[4 * i + 4], row[4 * i + 5]));
    }
    top = fmaxf(so_far.top, quad_greatest(top) * scale);
    const float base = top == NO_SCORE ? 0 : top;
    const float fading = power_of_two(so_far.top - base);
    so_far = {top, so_far.total * fading};
    EACH(i, SWEPT / 4) {
        float &score = row[i / 2 * 4 + i % 2];
        score = power_of_two(fmaf(score, scale, -base));
        so_far.total += score;
    }
    return fading;
}

FUNCTION void finish_row(const sweep &at, int half, softmax whole, sums<PADDED> &output)
{
    const float total = quad_sum(whole.total);
    const float factor = 1 / total;
    EACH(i, PADDED / 4) {
        float &sum = output.at[i / 2 * 4 + 2 * half + i % 2];
        sum = total == 0 ? 0 : sum * factor;
    }
    const int row = at.row + 8 * half;
    const i64 query = query_index(at.job, PASS, at.own.batch, at.own.head, row);
    if (at.job->keeps_log_sums && LANE % 4 == 0 && row < at.job->own_rows) {
        ((float *)at.memories[LOG_SUMS])[query] =
            (whole.top + log2f(total)) * (float)(1 / LOG2_OF_E);
    }
}

FUNCTION void make_pass(sweep &at)
{
    const kept_rows queries = keep_rows(own_rows(at, OWN_PROBES), own_probes);
    fetch(at, at.now);
    sums<PADDED> output = {};
    softmax so_far[2] = {{NO_SCORE, 0}, {NO_SCORE, 0}};
    for (; is_inside(at, at.now); at.now = next_place(at, at.now)) {
        sums<SWEPT> scores;
        copies_wait();
        multiply_rows(queries, swept_probes[at.now.stage], scores);
        fetch(at, next_place(at, at.now));
        products_wait<0>(scores);
        hide_unseen(at, scores);
        const float fading[] = {weigh(at.scale, scores.at, so_far[0]),
                                weigh(at.scale, scores.at + 2, so_far[1])};
        EACH(i, PADDED / 2) {
            output.at[i] *= fading[i / 2 % 2];
        }
        add_rows(rounded(scores), swept_payloads[at.now.stage], output);
        products_wait<0>(output);
    }
    EACH(half, 2) {
        finish_row(at, half, so_far[half], output);
    }
    store_rows(own_rows(at, PAYLOAD_SUMS), rounded(output));
}

#else // ---- Backward

#define ENTRY attention_backward

FUNCTION void take_notes(const sweep &at, note taken[2])
{
    const i64 query = query_index(at.job, PASS, at.own.batch, at.own.head, at.row);
    float offsets[2] = {0, 0};
    EACH(i, PADDED / 16) {
        const pack output = load_part(own_rows(at, PAYLOAD_SUMS), i);
        const pack gradient = load_part(own_rows(at, OWN_PAYLOADS), i);
        EACH(j, 8) {
            offsets[i % 2] =
                fmaf(pack_float(TYPE, &output, j), pack_float(TYPE, &gradient, j), offsets[i % 2]);
        }
    }
    EACH(half, 2) {
        const bool is_there = at.row + 8 * half < at.job->own_rows;
        const float log_sum = is_there ? ((float *)at.memories[LOG_SUMS])[query + 8 * half] : 0;
        taken[half] = {log_sum == NO_SCORE ? 0 : log_sum * (float)LOG2_OF_E,
                       quad_sum(offsets[half])};
        if (is_there && LANE % 4 == 0) {
            ((note *)at.memories[NOTES])[query + 8 * half] = taken[half];
        }
    }
}

// That of the query which a thread's score number `i` belongs to.
FUNCTION note note_of(const sweep &at, const note own[2], int i)
{
    if (PASS & OWNS_KEYS) {
        const float4 two = ((const float4 *)swept_notes[at.now.stage])[i / 4 * 4 + LANE % 4];
        return i % 2 ? note{two.z, two.w} : note{two.x, two.y};
    }
    return own[i / 2 % 2];
}

// What a thread keeps of its own rows. What its pass does not use takes no register.
struct held {
    kept_rows probes;
    kept_rows payloads;
    sums<PADDED> probe_sums;
    sums<PADDED> payload_sums;
    note notes[2];
};

FUNCTION void take_step(sweep &at, held &own)
{
    sums<SWEPT> scores;
    sums<SWEPT> slopes;
    copies_wait();
    multiply_rows(own.probes, swept_probes[at.now.stage], scores);
    if (PASS & SUMS_PROBES) {
        multiply_rows(own.payloads, swept_payloads[at.now.stage], slopes);
    }
    fetch(at, next_place(at, at.now));
    products_wait<(PASS & SUMS_PROBES) != 0>(scores);
    hide_unseen(at, scores);
    EACH(i, SWEPT / 2) {
        const float log_sum = note_of(at, own.notes, i).log_sum;
        scores.at[i] = power_of_two(fmaf(scores.at[i], at.scale, -log_sum));
    }
    if (PASS & SUMS_PAYLOADS) {
        add_rows(rounded(scores), swept_payloads[at.now.stage], own.payload_sums);
    }
    if (PASS & SUMS_PROBES) {
        products_wait<(PASS & SUMS_PAYLOADS) != 0>(slopes);
        EACH(i, SWEPT / 2) {
            slopes.at[i] = scores.at[i] * (slopes.at[i] - note_of(at, own.notes, i).offset);
        }
        add_rows(rounded(slopes), swept_probes[at.now.stage], own.probe_sums);
        products_wait<0>(own.probe_sums);
    }
    if (PASS & SUMS_PAYLOADS) {
        products_wait<0>(own.payload_sums);
    }
}

FUNCTION void make_pass(sweep &at)
{
    held own = {keep_rows(own_rows(at, OWN_PROBES), own_probes)};
    if (PASS & SUMS_PROBES) {
        own.payloads = keep_rows(own_rows(at, OWN_PAYLOADS), own_payloads);
    }
    fetch(at, at.now);
    if (PASS == PASS_QUERIES) {
        take_notes(at, own.notes);
    }
    for (; is_inside(at, at.now); at.now = next_place(at, at.now)) {
        take_step(at, own);
    }
    if (PASS & SUMS_PAYLOADS) {
        store_rows(own_rows(at, PAYLOAD_SUMS), rounded(own.payload_sums));
    }
    if (PASS & SUMS_PROBES) {
        EACH(i, PADDED / 2) {
            own.probe_sums.at[i] *= (float)at.job->scale;
        }
        store_rows(own_rows(at, PROBE_SUMS), rounded(own.probe_sums));
    }
}

#endif

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) ENTRY(SWEEP_ARGUMENTS)
{
    sweep at = {&job,
                {own_probes_base, own_payloads_base, swept_probes_base, swept_payloads_base,
                 probe_sums_base, payload_sums_base, log_sums_base, notes_base},
                find_share(&job, PASS, OWN, GROUP_INDEX)};
    at.warp_row = at.own.row + 16 * warp_wide(THREAD_INDEX / 32);
    at.row = at.warp_row + LANE / 4;
    at.scale = (float)(job.scale * LOG2_OF_E);
    at.now = {at.own.first_swept_head, at.own.first_swept_row, 0};
    make_pass(at);
    copies_wait(); // If there was no step, the own rows may still be on their way.
}

#endif

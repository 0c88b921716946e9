// Attention by plain arithmetic, for any TYPE and WIDTH on any device: one PASS of sweep.h.
//
// A group owns OWN rows, and takes SWEPT rows a step. Eight lanes share some of its rows, and keep
// their scores and sums in registers. The operands of a product pass through two shared tiles, a
// chunk of the width at a time, in loads of PACK elements.
#define NUMBER (TYPE == FP64 ? FP64 : FP32)
#include "ops/attention/sweep.h"
#include "ops/elementwise/numbers.h"
#include "ops/pack.h"

enum {
    LANES = 8,
    BANDS = THREADS / LANES,
    ROWS = OWN / BANDS,                         // A thread's: one in each BANDS.
    COLUMNS = SWEPT / LANES,                    // Its scores in a row: one in each LANES.
    QUADS = WIDTH > 32 ? (WIDTH + 31) / 32 : 1, // Its sums in a row: one quad in each LANES.
    CHUNK_QUADS = QUADS % 2 == 0 && SWEPT == 64 ? 2 : 1,
    CHUNK = CHUNK_QUADS * LANES * 4,
    CHUNKS = QUADS / CHUNK_QUADS,
    PITCH = SWEPT / 4 + 1, // In quads. Odd, so that neighbouring rows are in different banks.
};

#define LANE ((int)THREAD_INDEX % LANES)
#define ROW(i) ((int)THREAD_INDEX / LANES + BANDS * (i))
#define NO_SCORE ((number)bits_float(FP32_SIGN | FP32_INFINITY))

// Unrolling keeps arrays in a GPU's registers. A compiler for CPUs would take seconds over it.
#if defined(__x86_64__) || defined(__aarch64__)
#define EACH(index, count) _Pragma("nounroll") for (int index = 0; index < (count); index++)
#else
#define EACH(index, count)                                                                         \
    UNROLLED                                                                                       \
    for (int index = 0; index < (count); index++)
#endif

typedef struct __attribute__((aligned(16))) quad {
    number at[4];
} quad;

typedef struct tiles {
    quad left[OWN][PITCH];
    quad right[SWEPT][PITCH];
    number lanes[OWN][LANES + 1];
} tiles;

#if defined(__OPENCL_VERSION__)
typedef char tiles_fit_any_device[sizeof(tiles) <= 32768 ? 1 : -1];
#endif

// The rows of one head, from some row on. Beyond their edges they read as zeros.
typedef struct rows {
    GLOBAL char *first;
    i64 stride;
    int count;
} rows;

FUNCTION rows rows_at(const sweep_parameters *job, int matrix, GLOBAL char *base, i64 batch,
                      i64 head, int row)
{
    const bool is_swept = matrix == SWEPT_PROBES || matrix == SWEPT_PAYLOADS;
    const rows found = {base + row_start(job, matrix, batch, head, row) * type_size(TYPE),
                        job->strides[matrix][2],
                        (is_swept ? job->swept_rows : job->own_rows) - row};
    return found;
}

FUNCTION quad load_quad(rows source, int row, int column)
{
    quad loaded = {{0, 0, 0, 0}};
    EACH(i, 4 / PACK) {
        if (row < source.count && column + i < WIDTH) {
            const pack part = load_pack(TYPE, PACK, source.first, row * source.stride + column + i);
            EACH(j, PACK) {
                loaded.at[i + j] = to_number(TYPE, pack_bits(TYPE, &part, j));
            }
        }
    }
    return loaded;
}

FUNCTION void store_row(rows target, int row, const quad *sums, number factor)
{
    EACH(i, QUADS * 4 / PACK) {
        const int column = (i * PACK / 4 * LANES + LANE) * 4 + i * PACK % 4;
        pack part;
        EACH(j, PACK) {
            const number sum = sums[i * PACK / 4].at[i * PACK % 4 + j];
            pack_set_bits(TYPE, &part, j, to_bits(TYPE, factor == 0 ? 0 : sum * factor));
        }
        if (row < target.count && column < WIDTH) {
            store_pack(TYPE, PACK, target.first, row * target.stride + column, &part);
        }
    }
}

FUNCTION void load_chunk(SHARED_POINTER quad (*tile)[PITCH], int height, rows source, int chunk)
{
    EACH(i, height * CHUNK / 4 / THREADS) {
        const int row = i * (THREADS * 4 / CHUNK) + THREAD_INDEX / (CHUNK / 4);
        const int place = THREAD_INDEX % (CHUNK / 4);
        tile[row][place] = load_quad(source, row, chunk * CHUNK + 4 * place);
    }
}

// ---- What the whole group does together

// products = own swept'
FUNCTION void multiply_rows(SHARED_POINTER tiles *shared, rows own, rows swept,
                            number products[ROWS][COLUMNS])
{
    EACH(i, ROWS * COLUMNS) {
        products[i / COLUMNS][i % COLUMNS] = 0;
    }
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        BARRIER();
        load_chunk(shared->left, OWN, own, chunk);
        load_chunk(shared->right, SWEPT, swept, chunk);
        BARRIER();
#pragma unroll 2
        for (int depth = 0; depth < CHUNK / 4; depth++) {
            quad left[ROWS];
            EACH(i, ROWS) {
                left[i] = shared->left[ROW(i)][depth];
            }
            EACH(j, COLUMNS) {
                const quad right = shared->right[j * LANES + LANE][depth];
                EACH(k, 4) {
                    EACH(i, ROWS) {
                        products[i][j] = fma(left[i].at[k], right.at[k], products[i][j]);
                    }
                }
            }
        }
    }
}

// sums += factors swept
FUNCTION void add_rows(SHARED_POINTER tiles *shared, number factors[ROWS][COLUMNS], rows swept,
                       quad sums[ROWS][QUADS])
{
    EACH(chunk, CHUNKS) {
        BARRIER();
        EACH(i, chunk == 0 ? ROWS * COLUMNS : 0) {
            const int column = i % COLUMNS * LANES + LANE;
            shared->left[ROW(i / COLUMNS)][column / 4].at[column % 4] =
                factors[i / COLUMNS][i % COLUMNS];
        }
        load_chunk(shared->right, SWEPT, swept, chunk);
        BARRIER();
#pragma unroll 2
        for (int depth = 0; depth < SWEPT / 4; depth++) {
            quad left[ROWS];
            EACH(i, ROWS) {
                left[i] = shared->left[ROW(i)][depth];
            }
            EACH(turn, 4 * CHUNK_QUADS) {
                const int k = turn / CHUNK_QUADS;
                const int j = turn % CHUNK_QUADS;
                const quad right = shared->right[4 * depth + k][j * LANES + LANE];
                EACH(i, ROWS * 4) {
                    number *sum = &sums[i / 4][chunk * CHUNK_QUADS + j].at[i % 4];
                    *sum = fma(left[i / 4].at[k], right.at[i % 4], *sum);
                }
            }
        }
    }
}

// Gives every lane its rows' greatest values, or their sums. A barrier must part two calls.
FUNCTION void join_lanes(SHARED_POINTER tiles *shared, bool takes_greatest, number values[ROWS])
{
    EACH(i, ROWS) {
        shared->lanes[ROW(i)][LANE] = values[i];
    }
    BARRIER();
    EACH(i, ROWS) {
        values[i] = shared->lanes[ROW(i)][0];
        EACH(lane, LANES - 1) {
            const number other = shared->lanes[ROW(i)][lane + 1];
            values[i] = takes_greatest ? fmax(values[i], other) : values[i] + other;
        }
    }
}

// ---- The passes

#define OWN_ROWS(matrix, name) rows_at(&job, matrix, VIEW(char, name), own.batch, own.head, own.row)
#define SWEPT_ROWS(matrix, name) rows_at(&job, matrix, VIEW(char, name), own.batch, head, first)

#if PASS == PASS_OUTPUT

// Turns scores into weights that are relative to each row's top score so far, and brings what has
// been summed up to date with that.
FUNCTION void weigh(SHARED_POINTER tiles *shared, number scores[ROWS][COLUMNS], number tops[ROWS],
                    number totals[ROWS], quad sums[ROWS][QUADS])
{
    number new_tops[ROWS];
    EACH(i, ROWS) {
        new_tops[i] = tops[i];
        EACH(j, COLUMNS) {
            new_tops[i] = fmax(new_tops[i], scores[i][j]);
        }
    }
    join_lanes(shared, true, new_tops);
    EACH(i, ROWS) {
        const number base = new_tops[i] == NO_SCORE ? 0 : new_tops[i];
        const number fading = exp(tops[i] - base);
        tops[i] = new_tops[i];
        totals[i] *= fading;
        EACH(j, QUADS * 4) {
            sums[i][j / 4].at[j % 4] *= fading;
        }
        EACH(j, COLUMNS) {
            scores[i][j] = exp(scores[i][j] - base);
            totals[i] += scores[i][j];
        }
    }
}

KERNEL attention(SWEEP_ARGUMENTS)
{
    SHARED tiles shared;
    const share own = find_share(&job, PASS, OWN, GROUP_INDEX);
    const i64 head = own.first_swept_head;
    number tops[ROWS];
    number totals[ROWS] = {0};
    quad sums[ROWS][QUADS] = {{{{0}}}};
    EACH(i, ROWS) {
        tops[i] = NO_SCORE;
    }
    for (int first = 0; first < own.end_of_swept_rows; first += SWEPT) {
        number scores[ROWS][COLUMNS];
        multiply_rows(&shared, OWN_ROWS(OWN_PROBES, own_probes),
                      SWEPT_ROWS(SWEPT_PROBES, swept_probes), scores);
        EACH(i, ROWS) {
            EACH(j, COLUMNS) {
                const bool counts = is_seen(&job, PASS, own.row + ROW(i), first + j * LANES + LANE);
                scores[i][j] = counts ? scores[i][j] * (number)job.scale : NO_SCORE;
            }
        }
        weigh(&shared, scores, tops, totals, sums);
        add_rows(&shared, scores, SWEPT_ROWS(SWEPT_PAYLOADS, swept_payloads), sums);
    }
    join_lanes(&shared, false, totals);
    const i64 query = query_index(&job, PASS, own.batch, own.head, own.row);
    EACH(i, ROWS) {
        store_row(OWN_ROWS(PAYLOAD_SUMS, payload_sums), ROW(i), sums[i],
                  totals[i] == 0 ? 0 : 1 / totals[i]);
        if (job.keeps_log_sums && LANE == 0 && ROW(i) < own.rows) {
            VIEW(number, log_sums)[query + ROW(i)] = tops[i] + log(totals[i]);
        }
    }
}

#else

typedef struct note {
    number log_sum;
    number offset;
} note;

FUNCTION void take_notes(SHARED_POINTER tiles *shared, rows output, rows gradient,
                         GLOBAL const number *log_sums, GLOBAL note *notes, note taken[ROWS])
{
    number offsets[ROWS] = {0};
    EACH(i, ROWS) {
        for (int column = 4 * LANE; column < WIDTH; column += 4 * LANES) {
            const quad a = load_quad(output, ROW(i), column);
            const quad b = load_quad(gradient, ROW(i), column);
            EACH(k, 4) {
                offsets[i] = fma(a.at[k], b.at[k], offsets[i]);
            }
        }
    }
    join_lanes(shared, false, offsets);
    EACH(i, ROWS) {
        taken[i].log_sum = ROW(i) < output.count ? log_sums[ROW(i)] : 0;
        taken[i].offset = offsets[i];
        if (LANE == 0 && ROW(i) < output.count) {
            notes[ROW(i)] = taken[i];
        }
    }
}

// Turns scores into weights, and the payloads' products into slopes.
FUNCTION void weigh(const sweep_parameters *job, int row, int first, const note *taken,
                    number scores[ROWS][COLUMNS], number slopes[ROWS][COLUMNS])
{
    EACH(i, ROWS) {
        EACH(j, COLUMNS) {
            const note query = taken[PASS & OWNS_KEYS ? j : i];
            const bool counts = is_seen(job, PASS, row + ROW(i), first + j * LANES + LANE);
            const number weight = exp(scores[i][j] * (number)job->scale - query.log_sum);
            scores[i][j] = counts ? weight : 0;
            slopes[i][j] = counts ? weight * (slopes[i][j] - query.offset) : 0;
        }
    }
}

KERNEL attention_backward(SWEEP_ARGUMENTS)
{
    SHARED tiles shared;
    const share own = find_share(&job, PASS, OWN, GROUP_INDEX);
    note taken[PASS & OWNS_KEYS ? COLUMNS : ROWS];
    if (PASS == PASS_QUERIES) {
        const i64 query = query_index(&job, PASS, own.batch, own.head, own.row);
        take_notes(&shared, OWN_ROWS(PAYLOAD_SUMS, payload_sums),
                   OWN_ROWS(OWN_PAYLOADS, own_payloads), VIEW(number, log_sums) + query,
                   VIEW(note, notes) + query, taken);
    }
    quad probe_sums[ROWS][QUADS] = {{{{0}}}};
    quad payload_sums[ROWS][QUADS] = {{{{0}}}};
    for (i64 head = own.first_swept_head; head < own.first_swept_head + own.swept_heads; head++) {
        for (int first = own.first_swept_row; first < own.end_of_swept_rows; first += SWEPT) {
            const rows probes = SWEPT_ROWS(SWEPT_PROBES, swept_probes);
            const rows payloads = SWEPT_ROWS(SWEPT_PAYLOADS, swept_payloads);
            number scores[ROWS][COLUMNS];
            number slopes[ROWS][COLUMNS] = {{0}};
            multiply_rows(&shared, OWN_ROWS(OWN_PROBES, own_probes), probes, scores);
            if (PASS & SUMS_PROBES) {
                multiply_rows(&shared, OWN_ROWS(OWN_PAYLOADS, own_payloads), payloads, slopes);
            }
            EACH(j, PASS & OWNS_KEYS ? COLUMNS : 0) {
                const int query = min(first + j * LANES + LANE, job.swept_rows - 1);
                taken[j] = VIEW(note, notes)[query_index(&job, PASS, own.batch, head, query)];
            }
            weigh(&job, own.row, first, taken, scores, slopes);
            if (PASS & SUMS_PAYLOADS) {
                add_rows(&shared, scores, payloads, payload_sums);
            }
            if (PASS & SUMS_PROBES) {
                add_rows(&shared, slopes, probes, probe_sums);
            }
        }
    }
    EACH(i, PASS & SUMS_PAYLOADS ? ROWS : 0) {
        store_row(OWN_ROWS(PAYLOAD_SUMS, payload_sums), ROW(i), payload_sums[i], 1);
    }
    EACH(i, PASS & SUMS_PROBES ? ROWS : 0) {
        store_row(OWN_ROWS(PROBE_SUMS, probe_sums), ROW(i), probe_sums[i], (number)job.scale);
    }
}

#endif

// Adds up runs, from a list of the type LIST into a table of the type TABLE. A thread takes one
// column, of PACK elements, of one chunk or run.
#include "ops/indexing/runs.h"
#include "ops/pack.h"

#define SUM sum_type(LIST)

enum { MOST_IN_FLIGHT = 8 };

FUNCTION void add_pack(int type, const pack *terms, u64 *sums)
{
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        sums[i] = type == FP16 ? add_term(FP32, sums[i], float_bits(pack_float(type, terms, i)))
                               : add_term(type, sums[i], pack_bits(type, terms, i));
    }
}

// Term i is at start + terms[i] if they are listed, and else at start + i * spacing.
FUNCTION void add_batch(int type, int count, GLOBAL const char *start, bool are_listed,
                        GLOBAL const i64 *terms, i64 spacing, u32 first, u64 *sums)
{
    pack loaded[MOST_IN_FLIGHT];
    UNROLLED
    for (int i = 0; i < count; i++) {
        const i64 term = (i64)first + i;
        loaded[i] = load_pack(type, PACK, start + (are_listed ? terms[term] : term * spacing), 0);
    }
    UNROLLED
    for (int i = 0; i < count; i++) {
        add_pack(type, &loaded[i], sums);
    }
}

FUNCTION void add_all(int type, int in_flight, GLOBAL const char *start, bool are_listed,
                      GLOBAL const i64 *terms, i64 spacing, run added, u64 *sums)
{
    const u32 end = added.first + added.length;
    u32 next = added.first;
#pragma unroll 1
    for (; end - next >= in_flight; next += in_flight) {
        add_batch(type, in_flight, start, are_listed, terms, spacing, next, sums);
    }
#pragma unroll 1
    for (; next < end; next++) {
        add_batch(type, 1, start, are_listed, terms, spacing, next, sums);
    }
}

FUNCTION void store_sums(int type, GLOBAL void *array, i64 index, const u64 *sums)
{
    pack stored;
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        pack_set_bits(type, &stored, i, round_sum(type, sums[i]));
    }
    store_pack(type, PACK, array, index, &stored);
}

KERNEL add_chunks(MEMORY(list), MEMORY(terms), MEMORY(chunks), MEMORY(chunk_count),
                  MEMORY(chunk_sums), sum_parameters parameters)
{
    const index_layout *layout = &parameters.layout;
    const i64 number = GROUP_INDEX * THREADS + THREAD_INDEX;
    const i64 chunks = *VIEW(u64, chunk_count);
    if (number >= chunks * layout->columns.count) {
        return;
    }
    const cell own = find_cell(layout, chunks, number);
    GLOBAL const char *start = VIEW(char, list) + FIND_COLUMN(layout, own.column).in[IN_LIST];
    u64 sums[PACK] = {0};
    add_all(LIST, MOST_IN_FLIGHT, start, true, VIEW(i64, terms), 0, VIEW(run, chunks)[own.row],
            sums);
    const i64 place = own.row * layout->columns.count + own.column;
    store_sums(SUM, VIEW(void, chunk_sums), place * PACK, sums);
}

// Most runs have few terms, so this one needs many threads more than it needs many loads in each.
KERNEL add_runs(MEMORY(list), MEMORY(terms), MEMORY(runs), MEMORY(chunk_sums), MEMORY(table),
                sum_parameters parameters)
{
    const index_layout *layout = &parameters.layout;
    const i64 number = GROUP_INDEX * THREADS + THREAD_INDEX;
    if (number >= parameters.runs * layout->columns.count) {
        return;
    }
    const cell own = find_cell(layout, parameters.runs, number);
    run added = VIEW(run, runs)[own.row];
    if (added.length == 0 && !parameters.overwrites) {
        return;
    }
    const offsets column = FIND_COLUMN(layout, own.column);
    GLOBAL char *target = VIEW(char, table) + added.key * layout->key_bytes + column.in[IN_TABLE];
    pack before = {{0}};
    if (!parameters.overwrites) {
        before = load_pack(TABLE, PACK, target, 0);
    }
    u64 sums[PACK] = {0};
    if (added.length > SHORT_RUN) {
        const i64 bytes = PACK * type_size(SUM);
        added.length = chunks_in(added.length);
        add_all(SUM, MOST_IN_FLIGHT / 2, VIEW(char, chunk_sums) + own.column * bytes, false, 0,
                layout->columns.count * bytes, added, sums);
    } else {
        add_all(LIST, MOST_IN_FLIGHT / 2, VIEW(char, list) + column.in[IN_LIST], true,
                VIEW(i64, terms), 0, added, sums);
    }
    add_pack(TABLE, &before, sums);
    store_sums(TABLE, target, 0, sums);
}

// Planning sums by index. An entry is an item's key above its number, so that sorting them brings
// each key's terms together, in their order: that is a run. Unless it is short, a run is cut into
// chunks, which are added up first, all at once.
#ifndef OPS_INDEXING_RUNS_H
#define OPS_INDEXING_RUNS_H

#include "ops/indexing/layout.h"
#include "ops/indexing/sort.h"

enum { SHORT_RUN = 8, LEAST_CHUNK = 32, MOST_CHUNK_GROUPS = 8192 };

// Or a chunk, which has no key.
typedef struct __attribute__((aligned(16))) run {
    u32 first; // Among the terms or, if it is longer than SHORT_RUN, among the chunks.
    u32 length;
    i64 key;
} run;

// There is a run for each key, or for each entry, where all but a key's first are then empty. If no
// key can repeat, the entries need not be sorted.
enum { RUNS_OF_KEYS, RUNS_OF_ENTRIES, SINGLE_ITEMS };

typedef struct sum_parameters {
    index_layout layout;
    i64 runs_are;
    i64 runs;
    i64 most_chunks;
    i32 item_bits;
    i32 overwrites; // The table, all of it.
} sum_parameters;

// It grows with the root of the length, so that two steps will do, and neither is long.
FUNCTION u32 chunk_length(u32 run_length)
{
    u32 length = LEAST_CHUNK;
    while ((u64)2 * length * length < run_length) {
        length *= 2;
    }
    return length;
}

FUNCTION u32 chunks_in(u32 run_length)
{
    return (run_length - 1) / chunk_length(run_length) + 1;
}

FUNCTION u64 make_entry(const sum_parameters *parameters, GLOBAL const char *indexes,
                        GLOBAL index_fault *fault, i64 item)
{
    const index_layout *layout = &parameters->layout;
    const offsets own = FIND_ITEM(layout, item);
    const i64 index = index_of(layout, indexes, own);
    check_index(layout, fault, item, index);
    return (u64)key_of(layout, own, index) << parameters->item_bits | (u64)item;
}

// The length of a run. Most are short, so the nearest entries are searched first.
FUNCTION u32 measure_run(GLOBAL const u64 *entries, i64 left, u64 beyond)
{
    if (left > 1 && entries[1] >= beyond) {
        left = 1;
    } else if (left > SHORT_RUN && entries[SHORT_RUN] >= beyond) {
        left = SHORT_RUN;
    }
    return (u32)first_at_least(entries, left, beyond);
}

FUNCTION run find_run(const sum_parameters *parameters, GLOBAL const u64 *entries, i64 number)
{
    const i64 count = parameters->layout.items.count;
    const int shift = parameters->item_bits;
    run found = {(u32)number, 0, number};
    if (parameters->runs_are == RUNS_OF_KEYS) {
        found.first = (u32)first_at_least(entries, count, (u64)number << shift);
    } else {
        found.key = (i64)(entries[number] >> shift);
        if (found.key == parameters->layout.keys ||
            (number > 0 && (i64)(entries[number - 1] >> shift) == found.key)) {
            return found;
        }
    }
    found.length = parameters->runs_are == SINGLE_ITEMS
                       ? 1
                       : measure_run(entries + found.first, count - found.first,
                                     (u64)(found.key + 1) << shift);
    return found;
}

// For each number below that of the items or of the runs. A term is an item's offset in the list.
// Which chunks a run gets depends on the threads' timing, but no sum does.
// NOLINTBEGIN(readability-non-const-parameter): it overlooks the atomic.
FUNCTION void plan_run(const sum_parameters *parameters, GLOBAL const u64 *entries,
                       GLOBAL i64 *terms, GLOBAL run *runs, GLOBAL run *chunks,
                       GLOBAL u64 *chunk_count, i64 number)
{
    if (number < parameters->layout.items.count) {
        const u64 item = entries[number] & (((u64)1 << parameters->item_bits) - 1);
        terms[number] = FIND_ITEM(&parameters->layout, item).in[IN_LIST];
    }
    if (number >= parameters->runs) {
        return;
    }
    run own = find_run(parameters, entries, number);
    if (own.length > SHORT_RUN) {
        const u32 each = chunk_length(own.length);
        const u32 count = chunks_in(own.length);
        const u32 first = (u32)atomic_add_u64(chunk_count, (u64)count);
        for (u32 i = 0; i < count; i++) {
            const run chunk = {own.first + i * each, i + 1 < count ? each : own.length - i * each,
                               0};
            chunks[first + i] = chunk;
        }
        own.first = first;
    }
    runs[number] = own;
}
// NOLINTEND(readability-non-const-parameter)

// ---- Arithmetic on the bits of any type

FUNCTION int sum_type(int type)
{
    return is_half(type) ? FP32 : type;
}

// `sum` is of the sum_type().
FUNCTION u64 add_term(int type, u64 sum, u64 term)
{
    if (type == FP64) {
        return double_bits(bits_double(sum) + bits_double(term));
    }
    if (sum_type(type) == FP32) {
        const float value = type == FP32 ? bits_float((u32)term) : half_to_float(type, (u16)term);
        return float_bits(bits_float((u32)sum) + value);
    }
    return (sum + term) & ~(u64)0 >> (64 - 8 * type_size(type));
}

#endif

// The CPU's twins of the kernels that reduce and scan, for arithmetic in NUMBER.
#pragma once

#include "base/arithmetic.h"
#include "single/ops/elementwise/host_strips.h"
#include "single/ops/reductions/host.h"

#include "ops/reductions/combine.h"

// One copy of the conversions serves every loop below.

static void load_numbers(int type, const void *array, i64 offset, int count, number *values)
{
    load_strip(type, (const char *)array + offset * type_size(type), 1, count, values);
}

static void store_numbers(int type, void *array, i64 offset, int count, const number *values)
{
    store_strip(type, (char *)array + offset * type_size(type), 1, count, values);
}

// The elements in the pack at `place`.
FUNCTION int pack_extent(const line_parameters *given, const line *taken, int place)
{
    return (int)smaller(given->is_along ? taken->count - place : given->inner - taken->column,
                        HOST_PACK);
}

FUNCTION int fetch(const host_launch *launch, const line *taken, int place, number *values)
{
    const line_parameters *given = launch->parameters;
    const int extent = pack_extent(given, taken, place);
    load_numbers(given->input_type, launch->memory[0], taken->source + place * given->stride,
                 extent, values);
    return extent;
}

// With the operation as a constant, a loop can be vectorised.
#define WITH_OPERATION(operation, function, ...)                                                   \
    ((operation) == TAKE_SUM   ? function(TAKE_SUM, __VA_ARGS__)                                   \
     : (operation) == TAKE_MIN ? function(TAKE_MIN, __VA_ARGS__)                                   \
                               : function(TAKE_MAX, __VA_ARGS__))

FUNCTION void combine_run(int operation, int count, number *totals, const number *values)
{
    INDEPENDENT_ITERATIONS
    for (int i = 0; i < count; i++) {
        totals[i] = combine(operation, totals[i], values[i]);
    }
}

static void combine_packs(int operation, int count, number *totals, const number *values)
{
    WITH_OPERATION(operation, combine_run, count, totals, values);
}

// ---- Reductions

// Gives the number of totals.
FUNCTION int reduce_line(const host_launch *launch, const line *taken, number *totals)
{
    const line_parameters *given = launch->parameters;
    const int step = given->is_along ? HOST_PACK : 1;
    number values[HOST_PACK];
    int ways = fetch(launch, taken, 0, totals);
    for (int place = step; place < taken->count; place += step) {
        combine_packs(given->operation, fetch(launch, taken, place, values), totals, values);
    }
    for (; given->is_along && ways > 1; ways -= ways / 2) {
        combine_packs(given->operation, ways / 2, totals, totals + ways - ways / 2);
    }
    for (int i = 0; i < ways; i++) {
        totals[i] = finished(totals[i], given->divisor);
    }
    return ways;
}

// With the extremes known, each lies at the first place that it does not beat.
FUNCTION void find_places(const host_launch *launch, const line *taken, int ways,
                          const number *extremes)
{
    const line_parameters *given = launch->parameters;
    const i64 *earlier_places = launch->memory[2];
    i64 *places = (i64 *)launch->memory[3] + taken->total;
    bool is_found[HOST_PACK];
    for (int way = 0; way < ways; way++) {
        is_found[way] = false;
    }
    number values[HOST_PACK];
    for (int start = 0, left = ways; left > 0 && start < taken->count;
         start += given->is_along ? HOST_PACK : 1) {
        const int extent = fetch(launch, taken, start, values);
        for (int i = 0; i < extent && left > 0; i++) {
            const int way = given->is_along ? 0 : i;
            const int place = start + i - way;
            if (!is_found[way] && !beats(given->operation, extremes[way], values[i])) {
                places[way] = given->has_earlier
                                  ? earlier_places[dense_offset(given, taken, place) + way]
                                  : taken->first + place;
                is_found[way] = true;
                left--;
            }
        }
    }
}

FUNCTION void reduce_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const line_parameters *given = launch->parameters;
    const i64 stop = smaller(end * given->group_lines, given->lines);
    for (i64 index = first * given->group_lines; index < stop; index++) {
        const line taken = find_line(given, index, given->is_along, HOST_PACK);
        number totals[HOST_PACK];
        const int ways = reduce_line(launch, &taken, totals);
        if (given->is_search) {
            find_places(launch, &taken, ways, totals);
        }
        if (!given->is_search || given->chunks > 1) {
            store_numbers(given->output_type, launch->memory[1], taken.total, ways, totals);
        }
    }
}

HOST_KERNEL_ONCE(reduce_on_host, reduce_groups);

// ---- Scans

// Runs are summed by themselves, so that the chains of additions are short, and overlap in time.
FUNCTION void scan_pack(int operation, int count, number *values, number carry, number *in_chunk)
{
    enum { RUN = 16 };
    const number before = combine(operation, carry, *in_chunk);
    number in_pack = identity(operation, NUMBER);
    for (int start = 0; start < count; start += RUN) {
        number in_run = identity(operation, NUMBER);
        for (int i = start; i < smaller(start + RUN, count); i++) {
            in_run = combine(operation, in_run, values[i]);
            values[i] = combine(operation, before, combine(operation, in_pack, in_run));
        }
        in_pack = combine(operation, in_pack, in_run);
    }
    *in_chunk = combine(operation, *in_chunk, in_pack);
}

// The chunk's own total is kept apart from the carry, which would round it at every step.
FUNCTION void scan_line(const host_launch *launch, const line *taken)
{
    const line_parameters *given = launch->parameters;
    const int operation = given->operation;
    const int columns = given->is_along ? 1 : pack_extent(given, taken, 0);
    number carries[HOST_PACK];
    number in_chunk[HOST_PACK];
    for (int i = 0; i < columns; i++) {
        in_chunk[i] = identity(operation, given->input_type);
        carries[i] = given->has_earlier ? ((const number *)launch->memory[2])[taken->total + i]
                                        : in_chunk[i];
    }
    // The results of one pack follow those of the place before it, where exclusive ones start.
    number results[2 * HOST_PACK];
    number *fresh = results + columns;
    memcpy(results, in_chunk, (size_t)columns * sizeof(number));
    combine_packs(operation, columns, results, carries);
    for (int place = 0; place < taken->count; place += given->is_along ? HOST_PACK : 1) {
        const int extent = fetch(launch, taken, place, fresh);
        if (given->is_along) {
            WITH_OPERATION(operation, scan_pack, extent, fresh, carries[0], in_chunk);
        } else {
            combine_packs(operation, columns, in_chunk, fresh);
            memcpy(fresh, carries, (size_t)columns * sizeof(number));
            combine_packs(operation, columns, fresh, in_chunk);
        }
        store_numbers(given->output_type, launch->memory[1], dense_offset(given, taken, place),
                      extent, given->is_exclusive ? results : fresh);
        memcpy(results, results + extent, (size_t)columns * sizeof(number));
    }
}

FUNCTION void scan_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const line_parameters *given = launch->parameters;
    const i64 stop = smaller(end * given->group_lines, given->lines);
    for (i64 index = first * given->group_lines; index < stop; index++) {
        const line taken = find_line(given, index, given->is_along, HOST_PACK);
        scan_line(launch, &taken);
    }
}

HOST_KERNEL_ONCE(scan_on_host, scan_groups);

// The steps of the sparse conversions, each as the work of one thread. They are for CUDA and the
// CPU alone, so they hold addresses.
#ifndef OPS_SPARSE_STEPS_H
#define OPS_SPARSE_STEPS_H

#include "ops/index_fault.h"
#include "ops/indexing/sort.h"
#include "types.h"

#ifdef __CUDACC_RTC__
#define count_ones __popc
#else
#define count_ones __builtin_popcount
#endif

enum { STEP_THREADS = 256, MARK_BITS = 32, LINE_SHIFT = 32 };

// How a matrix gives its entries' rows, or their columns. Either is a line.
typedef struct side {
    void *array;
    i64 lines;
    i32 is_int64;
    i32 has_offsets;
} side;

typedef struct entry_list {
    side sides[2]; // The rows, and the columns.
    void *values;
} entry_list;

typedef struct step_parameters {
    i64 threads;
    index_fault *fault;
    i64 count; // Of entries.
    i64 value_size;
    i64 axis; // The side that the entries are sorted by.
    entry_list source;
    entry_list target;
    u64 *order;     // Each holds a line above an entry's number.
    i64 is_ordered; // Whether it does so yet.
    // A dense matrix, in the source's values, has a mark for each element that is not zero.
    i64 elements;
    i64 strides[2];
    u32 *marks;
    i64 *marks_before; // Each word of marks.
} step_parameters;

FUNCTION i64 load_side(side from, i64 i)
{
    return from.is_int64 ? ((const i64 *)from.array)[i] : ((const i32 *)from.array)[i];
}

FUNCTION void store_side(side to, i64 i, i64 value)
{
    if (to.is_int64) {
        ((i64 *)to.array)[i] = value;
    } else {
        ((i32 *)to.array)[i] = (i32)value;
    }
}

FUNCTION u64 load_value(i64 size, const void *values, i64 i)
{
    return size == 8   ? ((const u64 *)values)[i]
           : size == 4 ? ((const u32 *)values)[i]
                       : ((const u16 *)values)[i];
}

FUNCTION void store_value(i64 size, void *values, i64 i, u64 bits)
{
    if (size == 8) {
        ((u64 *)values)[i] = bits;
    } else if (size == 4) {
        ((u32 *)values)[i] = (u32)bits;
    } else {
        ((u16 *)values)[i] = (u16)bits;
    }
}

// A float's bits without its sign, which are in the order of its size.
FUNCTION u64 size_bits(i64 size, u64 bits)
{
    return bits & ~(u64)0 >> (65 - 8 * size);
}

// ---- Reading what may be malformed

FUNCTION void check_offset(side from, i64 count, i64 line, index_fault *fault)
{
    const i64 offset = load_side(from, line);
    const bool is_wrong_end = (line == 0 && offset != 0) || (line == from.lines && offset != count);
    if (is_wrong_end || !is_in_range(offset, count + 1) ||
        (line > 0 && offset < load_side(from, line - 1))) {
        note_fault(fault, FAULT_OF_SPARSE_OFFSET, line, offset, count);
    }
}

// Each offset on the way of a binary search for `line` is held between those met before it. So the
// results rise from 0 to the count whatever is stored, and no thread needs to hear of a fault.
FUNCTION i64 sound_offset(side from, i64 count, i64 line)
{
    u32 lower = 0;
    u32 upper = (u32)from.lines;
    i64 least = 0;
    i64 most = count;
    while (lower < line && line < upper) {
        const u32 middle = (lower + upper) / 2;
        const i64 stored = load_side(from, middle);
        const i64 offset = stored < least ? least : stored > most ? most : stored;
        if (line < middle) {
            upper = middle;
            most = offset;
        } else {
            lower = middle;
            least = offset;
        }
    }
    return line == lower ? least : most;
}

// It is in range whatever is stored.
FUNCTION i64 sound_line(side from, int axis, i64 entry, index_fault *fault)
{
    if (from.has_offsets) {
        u32 lower = 0;
        for (u32 upper = (u32)from.lines; upper - lower > 1;) {
            const u32 middle = (lower + upper) / 2;
            const bool is_earlier = entry < load_side(from, middle);
            upper = is_earlier ? middle : upper;
            lower = is_earlier ? lower : middle;
        }
        return lower;
    }
    const i64 index = load_side(from, entry);
    if (is_in_range(index, from.lines)) {
        return index;
    }
    note_fault(fault, FAULT_OF_SPARSE_ROW + axis, entry, index, from.lines);
    return 0;
}

// Checks the source's sides, and copies them. Only one with offsets can give the target offsets.
FUNCTION void copy_sides(const step_parameters *given, i64 i)
{
    UNROLLED
    for (int axis = 0; axis < 2; axis++) {
        const side from = given->source.sides[axis];
        const side to = given->target.sides[axis];
        if (from.has_offsets && i <= from.lines) {
            check_offset(from, given->count, i, given->fault);
        }
        if (to.has_offsets && i <= from.lines) {
            store_side(to, i, sound_offset(from, given->count, i));
        } else if (!to.has_offsets && i < given->count) {
            store_side(to, i, sound_line(from, axis, i, given->fault));
        }
    }
}

// ---- From a source that has sound indexes on both sides

// Gives the target's first side the entries' places in a dense matrix.
FUNCTION void find_places(const step_parameters *given, i64 i)
{
    store_side(given->target.sides[0], i,
               load_side(given->source.sides[0], i) * given->strides[0] +
                   load_side(given->source.sides[1], i) * given->strides[1]);
}

FUNCTION void key_by_line(const step_parameters *given, i64 i)
{
    const side from = given->axis ? given->source.sides[1] : given->source.sides[0];
    const u32 entry = given->is_ordered ? (u32)given->order[i] : (u32)i;
    given->order[i] = (u64)load_side(from, entry) << LINE_SHIFT | entry;
}

FUNCTION void write_in_order(const step_parameters *given, i64 i)
{
    const u64 keyed = i < given->count ? given->order[i] : 0;
    UNROLLED
    for (int axis = 0; axis < 2; axis++) {
        const side to = given->target.sides[axis];
        if (to.has_offsets && i <= to.lines) {
            store_side(to, i, first_at_least(given->order, given->count, (u64)i << LINE_SHIFT));
        } else if (!to.has_offsets && i < given->count) {
            store_side(to, i,
                       axis == given->axis ? (i64)(keyed >> LINE_SHIFT)
                                           : load_side(given->source.sides[axis], (u32)keyed));
        }
    }
    if (i < given->count) {
        store_value(given->value_size, given->target.values, i,
                    load_value(given->value_size, given->source.values, (u32)keyed));
    }
}

// ---- From a dense matrix whose rows are the target's first side. The last word of marks is not
// full, and may be empty.

FUNCTION bool is_marked(const step_parameters *given, i64 size, i64 element)
{
    return element < given->elements &&
           size_bits(size, load_value(size, given->source.values, element)) != 0;
}

FUNCTION i64 marks_up_to(const step_parameters *given, i64 element)
{
    const u32 earlier = (1U << element % MARK_BITS) - 1;
    const i64 word = element / MARK_BITS;
    return given->marks_before[word] + count_ones(given->marks[word] & earlier);
}

FUNCTION void write_marked(const step_parameters *given, i64 i)
{
    const side rows = given->target.sides[0];
    const side columns = given->target.sides[1];
    if (i == 0 && marks_up_to(given, given->elements) != given->count) {
        note_fault(given->fault, FAULT_OF_SPARSE_COUNT, 0, marks_up_to(given, given->elements),
                   given->count);
    }
    if (rows.has_offsets && i <= rows.lines) {
        store_side(rows, i, marks_up_to(given, i * columns.lines));
    }
    u32 marks = i <= given->elements / MARK_BITS ? given->marks[i] : 0;
    for (i64 entry = marks ? given->marks_before[i] : 0; marks && entry < given->count; entry++) {
        const i64 element = i * MARK_BITS + count_ones(~marks & (marks - 1));
        const i64 row = (i64)quotient(element, columns.lines);
        marks &= marks - 1;
        if (!rows.has_offsets) {
            store_side(rows, entry, row);
        }
        store_side(columns, entry, element - row * columns.lines);
        store_value(given->value_size, given->target.values, entry,
                    load_value(given->value_size, given->source.values, element));
    }
}

// ---- 2:4 structure. A thread takes four values.

FUNCTION void prune_four(const step_parameters *given, i64 i)
{
    const i64 size = given->value_size;
    u64 bits[4];
    UNROLLED
    for (int own = 0; own < 4; own++) {
        bits[own] = load_value(size, given->source.values, 4 * i + own);
    }
    UNROLLED
    for (int own = 0; own < 4; own++) {
        int beaten = 0;
        UNROLLED
        for (int other = 0; other < 4; other++) {
            beaten += size_bits(size, bits[other]) + (other < own) > size_bits(size, bits[own]);
        }
        store_value(size, given->target.values, 4 * i + own, beaten < 2 ? bits[own] : 0);
    }
}

// For 16-bit values, in rows of strides[0].
FUNCTION void check_four(const step_parameters *given, i64 i)
{
    const u64 four = ((const u64 *)given->source.values)[i];
    int kept = 0;
    UNROLLED
    for (int own = 0; own < 4; own++) {
        kept += size_bits(2, four >> 16 * own) != 0;
    }
    if (kept > 2) {
        note_fault(given->fault, FAULT_OF_STRUCTURE, 4 * i / given->strides[0],
                   4 * i % given->strides[0], kept);
    }
}

// CUDA and the CPU each have a mark_word() of their own.
// clang-format off
#define SPARSE_STEPS(X)                                                                            \
    X(copy_sides) X(find_places) X(key_by_line) X(write_in_order) X(mark_word) X(write_marked)     \
    X(prune_four) X(check_four)
// clang-format on

#endif

// A piece is up to BLOCK_ELEMENTS of an entry's row, counted from the row's start. A team works on
// it: a group of threads that take its columns in turn or, on the CPU, one thread.
#ifndef SPARSE_PIECES_H
#define SPARSE_PIECES_H

#include "sparse/tables.h"

// In a kernel that takes `tables`, `entries` and `launch`: its group's piece.
#define GROUP_PIECE                                                                                \
    find_piece(VIEW(const row_table, tables), VIEW(const row_entry, entries), launch, GROUP_INDEX)

typedef struct team {
    int lane;
    int lanes;
} team;

typedef struct row_piece {
    GLOBAL const row_table *table;
    GLOBAL const row_entry *entry;
    i64 column;
    i64 element; // Its first, in the table.
    i64 slot;    // The same, in the table's sums and news.
    int count;   // 0 if the row is out of range.
    // The columns that this rank updates, counted from the piece's start.
    int first_owned;
    int end_owned;
} row_piece;

FUNCTION int clamp_to(i64 value, int count)
{
    return value < 0 ? 0 : value < count ? (int)value : count;
}

FUNCTION row_piece find_piece(GLOBAL const row_table *tables, GLOBAL const row_entry *entries,
                              piece_launch launch, i64 group)
{
    const i64 number = launch.first_piece + group;
    GLOBAL const row_table *table = tables;
    for (i64 left = launch.table_count; left > 1; left -= left / 2) {
        table += table[left / 2].first_piece <= number ? left / 2 : 0;
    }
    // The commit keeps these below 2^31, where dividing is cheaper.
    const u32 within = (u32)(number - table->first_piece);
    const u32 each = (u32)pieces_in_a_row(table);
    const i64 position = within / each;

    row_piece found;
    found.table = table;
    found.entry = &entries[table->first_entry + position];
    found.column = (i64)(within % each) * BLOCK_ELEMENTS;
    found.slot = position * table->width + found.column;
    const bool exists = is_in_range(found.entry->row, table->rows);
    found.element = exists ? found.entry->row * table->width + found.column : 0;
    found.count = exists ? clamp_to(table->width - found.column, BLOCK_ELEMENTS) : 0;
    found.first_owned = clamp_to(table->begin - found.element, found.count);
    found.end_owned = clamp_to(table->end - found.element, found.count);
    return found;
}

// A row's first entry stands for all of them, and ends up with their sum.
FUNCTION bool leads(row_piece part)
{
    return part.entry->before == 0;
}

FUNCTION bool is_partly_owned(row_piece part)
{
    return part.first_owned < part.end_owned;
}

// Whether this rank puts the piece in the norm: of those that update it, only the first.
FUNCTION bool is_measured_here(row_piece part)
{
    return leads(part) && is_partly_owned(part) && part.first_owned == 0;
}

FUNCTION i64 place_in_sums(row_piece part)
{
    return part.table->sums + part.slot * format_size(table_real_type(part.table));
}

// Where the first column that this rank updates is, in the weights or in a state.
FUNCTION i64 place_of_owned(row_piece part, int array)
{
    const i64 origin = array == ARRAY_WEIGHTS ? 0 : part.table->begin;
    return part.table->arrays[array] + (part.element + part.first_owned - origin) *
                                           format_size(table_format(part.table, array));
}

#endif

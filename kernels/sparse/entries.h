// Listing the reported rows, and bringing those together that are the same.
//
// The sort is a merge sort, whose cost does not depend on how large the indexes are or how often
// they repeat. It is stable: a row's entries of one turn stay in the order of rank, micro-batch and
// position.
#ifndef SPARSE_ENTRIES_H
#define SPARSE_ENTRIES_H

#include "sparse/tables.h"

FUNCTION void note_entry(GLOBAL const void *indexes, entry_launch launch, i64 position,
                         GLOBAL row_entry *entries)
{
    const row_entry entry = {
        launch.index_type == INT32 ? ((GLOBAL const i32 *)indexes)[position]
                                   : ((GLOBAL const i64 *)indexes)[position],
        launch.values + position * launch.row_bytes,
        launch.table,
        launch.rank,
        launch.turn,
        0,
    };
    entries[position] = entry;
}

// Without their sign, so that all rows out of range come at their table's end.
FUNCTION bool precedes(GLOBAL const row_entry *a, GLOBAL const row_entry *b)
{
    const bool in_table =
        ((u64)a->row < (u64)b->row) | ((a->row == b->row) & (a->before < b->before));
    return (a->table < b->table) | ((a->table == b->table) & in_table);
}

FUNCTION i64 at_most(i64 value, i64 limit)
{
    return value < limit ? value : limit;
}

// How many of the first `merged` entries that come of two runs are from the left one.
FUNCTION i64 share_of_left(GLOBAL const row_entry *left, i64 left_count, i64 right_count,
                           i64 merged)
{
    GLOBAL const row_entry *right = left + left_count;
    i64 low = merged - at_most(merged, right_count);
    i64 high = at_most(merged, left_count);
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (precedes(&right[merged - 1 - middle], &left[middle])) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

// Merges the runs in pairs, and puts out the entries from `next` to `end` - 1.
FUNCTION void merge_entries(GLOBAL const row_entry *source, entry_launch launch, i64 next, i64 end,
                            GLOBAL row_entry *target)
{
    while (next < at_most(end, launch.count)) {
        const i64 start = next & -(2 * launch.run);
        const i64 middle = at_most(start + launch.run, launch.count);
        const i64 stop = at_most(middle + launch.run, launch.count);
        i64 left =
            start + share_of_left(source + start, middle - start, stop - middle, next - start);
        i64 right = middle + next - left;
        for (; next < at_most(end, stop); next++) {
            const bool takes_right =
                left == middle || (right < stop && precedes(&source[right], &source[left]));
            target[next] = source[takes_right ? right : left];
            right += takes_right;
            left += !takes_right;
        }
    }
}

// How many of the `most` sorted entries on one side of `entry` have its row. Most rows have no
// repeat, so the search starts beside it.
FUNCTION u32 count_repeats(GLOBAL const row_entry *entry, i64 side, i64 most)
{
    i64 found = 0;
    for (i64 tried = 1; found < most; tried = (found + most + 1) / 2) {
        if (entry[side * tried].row == entry->row) {
            found = tried;
        } else {
            most = tried - 1;
        }
    }
    return (u32)found;
}

FUNCTION void survey_entry(GLOBAL row_table *tables, i64 position, GLOBAL row_entry *entries)
{
    GLOBAL row_entry *entry = &entries[position];
    GLOBAL row_table *table = &tables[entry->table];
    const i64 earlier = position - table->first_entry;
    entry->before = count_repeats(entry, -1, earlier);
    entry->after = count_repeats(entry, 1, table->entry_count - earlier - 1);
    // Just one entry meets this, and it is the same on every rank.
    if (!is_in_range(entry->row, table->rows) &&
        (earlier == 0 || is_in_range(entry[-1].row, table->rows))) {
        table->stray_count = table->entry_count - earlier;
        table->stray_row = entry->row;
        table->stray_rank = entry->rank;
    }
}

#endif

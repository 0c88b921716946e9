// Counts each sorted entry's repeats, and notes the rows that are out of range.
#include "sparse/entries.h"

KERNEL survey(MEMORY(tables), MEMORY(entries), entry_launch launch)
{
    const i64 position = GROUP_INDEX * THREADS + THREAD_INDEX;
    if (position < launch.count) {
        survey_entry(VIEW(row_table, tables), position, VIEW(row_entry, entries));
    }
}

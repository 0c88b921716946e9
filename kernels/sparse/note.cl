// Makes an entry of each index in a report.
#include "sparse/entries.h"

KERNEL note(MEMORY(indexes), MEMORY(entries), entry_launch launch)
{
    const i64 position = GROUP_INDEX * THREADS + THREAD_INDEX;
    if (position < launch.count) {
        note_entry(VIEW(const char, indexes), launch, position, VIEW(row_entry, entries));
    }
}

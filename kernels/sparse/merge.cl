// One round of the sort: it doubles the length of the sorted runs.
#include "sparse/entries.h"

KERNEL merge(MEMORY(source), MEMORY(target), entry_launch launch)
{
    const i64 first = (GROUP_INDEX * THREADS + THREAD_INDEX) * MERGE_SPAN;
    merge_entries(VIEW(const row_entry, source), launch, first, first + MERGE_SPAN,
                  VIEW(row_entry, target));
}

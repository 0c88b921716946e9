#include "ops/indexing/runs.h"

KERNEL make_entries(MEMORY(indexes), MEMORY(entries), MEMORY(chunk_count), MEMORY(fault),
                    sum_parameters parameters)
{
    const i64 item = GROUP_INDEX * THREADS + THREAD_INDEX;
    if (item == 0) {
        *VIEW(u64, chunk_count) = 0;
    }
    if (item < parameters.layout.items.count) {
        const u64 entry =
            make_entry(&parameters, VIEW(char, indexes), VIEW(index_fault, fault), item);
        VIEW(u64, entries)[item] = entry;
    }
}

KERNEL plan_runs(MEMORY(entries), MEMORY(terms), MEMORY(runs), MEMORY(chunks), MEMORY(chunk_count),
                 sum_parameters parameters)
{
    plan_run(&parameters, VIEW(u64, entries), VIEW(i64, terms), VIEW(run, runs), VIEW(run, chunks),
             VIEW(u64, chunk_count), GROUP_INDEX * THREADS + THREAD_INDEX);
}

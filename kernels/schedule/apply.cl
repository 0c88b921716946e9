// A thread for each slot.
#include "schedule/apply.h"

KERNEL apply_schedules(MEMORY(parts), MEMORY(firsts), MEMORY(decided), MEMORY(settings),
                       MEMORY(scheduled), apply_parameters parameters)
{
    const i64 slot = GROUP_INDEX * THREADS + THREAD_INDEX;
    GLOBAL u64 *results = VIEW(u64, scheduled);
    if (slot < parameters.slots) {
        results[slot] =
            scheduled_slot(VIEW(const stretch, parts), VIEW(const i64, firsts),
                           VIEW(const verdict, decided), VIEW(const u64, settings), slot);
    }
}

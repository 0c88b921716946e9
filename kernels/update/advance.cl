// Counts the step for each tensor of a batch, and derives its coefficients. Compiled for a rule.
#include "update/rule.h"

KERNEL advance(MEMORY(segments), MEMORY(tally), MEMORY(settings), MEMORY(decided),
               MEMORY(progresses), MEMORY(constants), launch_range range)
{
    const i64 tensor = GROUP_INDEX * THREADS + THREAD_INDEX;
    GLOBAL const segment *part = VIEW(const segment, segments) + tensor;
    if (tensor < range.end && part->batch == range.batch) {
        advance_tensor(part, VIEW(const step_settings, settings), VIEW(const verdict, decided),
                       VIEW(const u64, tally)[TALLY_GRADIENTS + tensor],
                       VIEW(progress, progresses) + tensor, VIEW(coefficients, constants) + tensor);
    }
}

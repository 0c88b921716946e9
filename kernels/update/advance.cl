// Derives the coefficients of a pass for each tensor of a batch. Compiled for a rule.
#include "update/advance.h"
#include "update/rule.h"

KERNEL advance(MEMORY(segments), MEMORY(settings), MEMORY(decided), MEMORY(tally), MEMORY(norms),
               MEMORY(progresses), MEMORY(constants), launch_range range)
{
    const i64 tensor = GROUP_INDEX * THREADS + THREAD_INDEX;
    if (tensor >= range.end || VIEW(const segment, segments)[tensor].batch != range.batch) {
        return;
    }
    const tensor_tables tables = {
        VIEW(const segment, segments) + tensor,
        VIEW(const step_settings, settings),
        VIEW(const verdict, decided),
        VIEW(const u64, tally)[TALLY_GRADIENTS + tensor],
        VIEW(u64, norms),
        VIEW(progress, progresses) + tensor,
        VIEW(coefficients, constants) + tensor,
    };
    tensor_scope scope;
    if (advance_open(&tables, &range, RULE_VALUES, &scope)) {
        rule_per_tensor((int)range.plan.pass, &scope);
        advance_close(&tables, RULE_VALUES, &scope);
    }
}

// Derives the coefficients of a pass for each tensor of a batch. Compiled for a rule.
#include "update/advance.h"
#include "update/rule.h"

KERNEL advance(MEMORY(segments), MEMORY(settings), MEMORY(decided), MEMORY(tally), MEMORY(norms),
               MEMORY(progresses), MEMORY(constants), launch_range range)
{
    const i64 tensor = GROUP_INDEX * THREADS + THREAD_INDEX;
    if (tensor >= range.end) {
        return;
    }
    tensor_rows rows = {
        VIEW(const segment, segments)[tensor],
        *VIEW(const verdict, decided),
        VIEW(const u64, tally)[TALLY_GRADIENTS + tensor],
        VIEW(progress, progresses)[tensor],
        VIEW(u64, norms),
        VIEW(coefficients, constants) + tensor,
    };
    fetch_settings(VIEW(const step_settings, settings), &rows);
    if (rows.part.batch != range.batch) {
        return;
    }
    tensor_scope scope;
    if (advance_open(&rows, &range, RULE_VALUES, &scope)) {
        rule_per_tensor((int)range.plan.pass, &scope);
        advance_close(&rows, RULE_VALUES, &scope);
    }
    VIEW(progress, progresses)[tensor] = rows.record;
}

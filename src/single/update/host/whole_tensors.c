// The twins of decide.cl and advance.cl.
#include "base/arithmetic.h"
#include "single/rules/rules.h"
#include "single/runtime/host_kernel.h"
#include "single/update/host/twins.h"

#include "update/advance.h"
#include "update/decide.h"

FUNCTION void decide_group(const host_launch *launch, int64_t first, int64_t end)
{
    (void)first;
    (void)end;
    u64 *tally = launch->memory[0];
    u64 bins[TALLY_BINS];
    for (u32 bin = 0; bin < TALLY_BINS; bin++) {
        bins[bin] = collect_bin(tally, bin);
    }
    decide_step(bins, tally + TALLY_MICRO_BATCHES, tally, launch->memory[1],
                *(const decide_launch *)launch->parameters, launch->memory[2], launch->memory[3]);
}

FUNCTION void advance_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const launch_range *range = launch->parameters;
    const update_rule *rule = host_address((int64_t)range->host_rule);
    const int64_t last = smaller(end * ADVANCE_THREADS, range->end);
    for (int64_t tensor = first * ADVANCE_THREADS; tensor < last; tensor++) {
        const segment *part = (const segment *)launch->memory[0] + tensor;
        if (part->batch != range->batch) {
            continue;
        }
        progress *record = (progress *)launch->memory[5] + tensor;
        tensor_rows rows = {
            .part = *part,
            .decided = *(const verdict *)launch->memory[2],
            .gradients = ((const u64 *)launch->memory[3])[TALLY_GRADIENTS + tensor],
            .record = *record,
            .norms = launch->memory[4],
            .constants = (coefficients *)launch->memory[6] + tensor,
        };
        fetch_settings(launch->memory[1], &rows);
        tensor_scope scope;
        if (advance_open(&rows, range, rule->value_count, &scope)) {
            rule->host_fp32->per_tensor((int)range->plan.pass, &scope);
            advance_close(&rows, rule->value_count, &scope);
        }
        *record = rows.record;
    }
}

HOST_KERNEL(decide_on_host, decide_group);
HOST_KERNEL(advance_on_host, advance_groups);

host_function *const *const decide_twin = decide_on_host;
host_function *const *const advance_twin = advance_on_host;

// Ending a micro-batch, and the step.
#include "base/fingerprint.h"
#include "base/log.h"
#include "collective/transport.h"
#include "shard/engine.h"

#include <inttypes.h>

void together_begin(instep_optimizer *optimizer)
{
    // Below stage 2, ranks may have different numbers of micro-batches.
    const int64_t micro_batch = optimizer->route == ROUTE_AT_ONCE ? optimizer->micro_batch : 0;
    optimizer->world->topic =
        fingerprint_add(fingerprint_add(optimizer->serial, optimizer->step_number), micro_batch);
}

instep_status together_end(instep_optimizer *optimizer, instep_status status)
{
    optimizer->world->topic = 0;
    if (status == INSTEP_OK) {
        return INSTEP_OK;
    }
    return device_fail(optimizer->device, FAIL(status, "in step %" PRId64 ": %s",
                                               optimizer->step_number, instep_error_message()));
}

static void warn_of_unreported_view(instep_optimizer *optimizer)
{
    // If every bucket has drained by itself, every gradient was reported.
    for (int32_t i = 0; optimizer->undrained > 0 && i < optimizer->parameter_count; i++) {
        const parameter *owner = optimizer->parameters[i];
        if (owner->report == REPORT_VIEWED && !optimizer->warned_of_view) {
            log_line(LOG_WARN,
                     "the gradient of \"%s\" was viewed but not reported ready on rank %d, so it "
                     "counts as absent",
                     owner->name, optimizer->world->info.rank);
            optimizer->warned_of_view = true;
        }
    }
}

static instep_status end_micro_batch(instep_optimizer *optimizer)
{
    warn_of_unreported_view(optimizer);
    return buckets_drain(optimizer, true);
}

instep_status instep_optimizer_accumulate(instep_optimizer *optimizer)
{
    TRY(optimizer_check_can_step(optimizer));
    if (optimizer->micro_batch + 1 == optimizer->most_micro_batches) {
        return FAIL(INSTEP_ERROR_ORDER,
                    "the option micro_batches is %" PRId64 ", so this micro-batch is the step's "
                    "last; end it with instep_optimizer_step",
                    optimizer->most_micro_batches);
    }
    TRY(TOGETHER(optimizer, end_micro_batch(optimizer)));
    optimizer->micro_batch++;
    optimizer->is_mid_step = true;
    buckets_begin_micro_batch(optimizer);
    return INSTEP_OK;
}

static instep_status queue_step(instep_optimizer *optimizer, verdict *earlier)
{
    TRY(end_micro_batch(optimizer));
    TRY(buckets_reduce_for_step(optimizer));
    const step_inputs inputs = {
        .settings = &optimizer->settings,
        .options = optimizer->options,
        .has_gradient = optimizer->has_gradient,
        .micro_batches = optimizer->micro_batch + 1,
        .ranks = optimizer->layout.ranks,
        .history = optimizer->world->history,
    };
    TRY(fused_step_measure(optimizer->update, &inputs, earlier));
    if (optimizer->layout.ranks > 1) {
        const instep_memory tally =
            fused_step_tally(optimizer->update, plan_is_sharded(&optimizer->layout));
        TRY(transport_reduce(optimizer->world, ALL_REDUCE, INSTEP_INT64, INSTEP_SUM, tally, tally));
    }
    TRY(fused_step_apply(optimizer->update));
    return weights_gather(optimizer);
}

// Every rank sees the same verdict in the same call, so all of them stop together.
static instep_status raise_alarm(const verdict *earlier, int64_t step)
{
    switch (earlier->alarm) {
    case ALARM_SKIPS:
        return FAIL(INSTEP_ERROR_NOT_FINITE,
                    "%" PRId64 " steps in a row, up to step %" PRId64
                    ", were skipped because their "
                    "gradients were not finite (max_skips sets the limit)",
                    earlier->skips_in_a_row, step);
    case ALARM_MISMATCH:
        return FAIL(INSTEP_ERROR_MISMATCH,
                    "step %" PRId64 " was left out, because the ranks had set different "
                    "hyperparameters (instep_optimizer_commit names the first), or "
                    "had made their collective calls in different orders",
                    step);
    default:
        return INSTEP_OK;
    }
}

instep_status instep_optimizer_step(instep_optimizer *optimizer)
{
    TRY(optimizer_check_can_step(optimizer));
    verdict earlier = {0};
    TRY(TOGETHER(optimizer, queue_step(optimizer, &earlier)));

    const int64_t number = optimizer->step_number++;
    optimizer->world->step = number;
    optimizer->micro_batch = 0;
    optimizer->is_mid_step = false;
    memset(optimizer->has_gradient, 0, optimizer->parameter_count * sizeof(bool));
    buckets_begin_micro_batch(optimizer);
    return raise_alarm(&earlier, number - INSTEP_STEPS_IN_FLIGHT);
}

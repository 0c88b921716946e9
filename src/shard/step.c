// Ending a micro-batch, the step, and SAM's half of one.
#include "shard/step.h"

#include "base/fingerprint.h"
#include "base/log.h"
#include "collective/transport.h"
#include "shard/closure.h"
#include "shard/methods/methods.h"
#include "shard/schedules.h"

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

instep_status step_end_micro_batch(instep_optimizer *optimizer)
{
    warn_of_unreported_view(optimizer);
    return buckets_drain(optimizer, true);
}

void step_begin_micro_batch(instep_optimizer *optimizer)
{
    optimizer->micro_batch++;
    optimizer->is_mid_step = true;
    buckets_begin_micro_batch(optimizer);
}

void step_begin_gradient(instep_optimizer *optimizer)
{
    optimizer->micro_batch = 0;
    memset(optimizer->has_gradient, 0, optimizer->parameter_count * sizeof(bool));
    buckets_begin_micro_batch(optimizer);
}

instep_status instep_optimizer_accumulate(instep_optimizer *optimizer)
{
    TRY(optimizer_check_can_step(optimizer));
    if (optimizer->micro_batch + 1 == optimizer->most_micro_batches) {
        return FAIL(INSTEP_ERROR_ORDER,
                    "the option micro_batches is %" PRId64 ", so this micro-batch is the step's "
                    "last; end it %s",
                    optimizer->most_micro_batches,
                    optimizer->in_closure ? "by returning" : "with instep_optimizer_step");
    }
    TRY(TOGETHER(optimizer, step_end_micro_batch(optimizer)));
    TRY(TOGETHER(optimizer, closure_announce_micro_batch(optimizer)));
    step_begin_micro_batch(optimizer);
    return INSTEP_OK;
}

// Adds up the ranks' arrays of integers.
static instep_status add_up(const instep_optimizer *optimizer, instep_memory integers)
{
    if (optimizer->layout.ranks == 1 || integers.bytes == 0) {
        return INSTEP_OK;
    }
    return transport_reduce(optimizer->world, ALL_REDUCE, INSTEP_INT64, INSTEP_SUM, integers,
                            integers);
}

instep_status step_queue_verdict(instep_optimizer *optimizer, bool is_probe, step_record *record)
{
    TRY(step_end_micro_batch(optimizer));
    TRY(buckets_reduce_for_step(optimizer));
    const uint64_t history =
        fingerprint_add(optimizer->world->history, optimizer->scale_started_at);
    const step_inputs inputs = {
        .settings = &optimizer->settings,
        .options = optimizer->options,
        .has_gradient = optimizer->has_gradient,
        .number = optimizer->step_number,
        .micro_batches = optimizer->micro_batch + 1,
        .ranks = optimizer->layout.ranks,
        .is_probe = is_probe,
        .history = fingerprint_add(history, schedules_fingerprint(optimizer)),
    };
    fused_step *update = optimizer->update;
    TRY(fused_step_begin(update, &inputs, &record->earlier));
    TRY(fused_step_measure(update));
    TRY(methods_measure(optimizer));
    TRY(add_up(optimizer, fused_step_tally(update, plan_is_sharded(&optimizer->layout))));
    TRY(schedules_apply(optimizer, &record->settings));
    return fused_step_decide(update, record->settings, optimizer->scaler);
}

static instep_status queue_passes(instep_optimizer *optimizer)
{
    const fused_step *update = optimizer->update;
    TRY(fused_step_advance(update, 0));
    for (int pass = 0; pass < MAX_PASSES; pass++) {
        TRY(fused_step_pass(update, pass));
        if (plan_is_sharded(&optimizer->layout)) {
            TRY(add_up(optimizer, fused_step_norms(update, pass)));
        }
        if (pass + 1 < MAX_PASSES) {
            TRY(fused_step_advance(update, pass + 1));
        }
        TRY(methods_after_pass(optimizer, pass));
    }
    return fused_step_pass(update, PASS_WRAP);
}

instep_status step_undo_perturbation(instep_optimizer *optimizer)
{
    const bool is_perturbed = optimizer->stand_in == STAND_IN_PERTURBED;
    optimizer->stand_in = STAND_IN_NONE;
    return is_perturbed ? copy_list_run(optimizer->device, &optimizer->sam_stash.put_back)
                        : INSTEP_OK;
}

instep_status step_queue_update(instep_optimizer *optimizer)
{
    TRY(step_undo_perturbation(optimizer));
    TRY(queue_passes(optimizer));
    TRY(fused_step_end(optimizer->update));
    TRY(weights_gather(optimizer));
    optimizer->world->step = optimizer->step_number++;
    optimizer->is_mid_step = false;
    step_begin_gradient(optimizer);
    return INSTEP_OK;
}

instep_status step_queue_perturbation(instep_optimizer *optimizer)
{
    TRY(copy_list_run(optimizer->device, &optimizer->sam_stash.put_aside));
    TRY(fused_step_advance(optimizer->update, PASS_PERTURB));
    TRY(fused_step_pass(optimizer->update, PASS_PERTURB));
    TRY(fused_step_end(optimizer->update));
    TRY(weights_gather(optimizer));
    optimizer->stand_in = STAND_IN_PERTURBED;
    optimizer->is_mid_step = true;
    step_begin_gradient(optimizer);
    return INSTEP_OK;
}

// Every rank sees the same verdict in the same call, so all of them stop together.
instep_status step_raise_alarm(const instep_optimizer *optimizer, const step_record *record)
{
    const step_outcome *earlier = &record->earlier;
    switch (earlier->decided.alarm) {
    case ALARM_SKIPS:
        return FAIL(INSTEP_ERROR_NOT_FINITE,
                    "%" PRId64 " steps in a row, up to step %" PRId64
                    ", were skipped because their "
                    "gradients were not finite (max_skips sets the limit)",
                    earlier->decided.skips_in_a_row, earlier->number);
    case ALARM_MISMATCH:
        return FAIL(INSTEP_ERROR_MISMATCH,
                    "step %" PRId64 " was left out, because the ranks had set different "
                    "hyperparameters (instep_optimizer_commit names the first), or "
                    "had made their collective calls in different orders",
                    earlier->number);
    default:
        return methods_late_error(optimizer);
    }
}

const method_in_use *step_iterating_method(const instep_optimizer *optimizer)
{
    for (int i = 0; i < optimizer->methods.count; i++) {
        if (optimizer->methods.items[i].does->iterate) {
            return &optimizer->methods.items[i];
        }
    }
    return NULL;
}

instep_status step_check_outside_closure(const instep_optimizer *optimizer)
{
    return optimizer->in_closure
               ? FAIL(INSTEP_ERROR_ORDER, "a closure only reports gradients; it cannot step or "
                                          "perturb the optimizer that called it")
               : INSTEP_OK;
}

static instep_status check_needs_no_closure(const instep_optimizer *optimizer)
{
    TRY(optimizer_check_can_step(optimizer));
    TRY(step_check_outside_closure(optimizer));
    const method_in_use *iterating = step_iterating_method(optimizer);
    return iterating ? FAIL(INSTEP_ERROR_UNSUPPORTED,
                            "\"%s\" tries several points in a step, so it needs "
                            "instep_optimizer_step_with_closure",
                            iterating->does->rule)
                     : INSTEP_OK;
}

static instep_status decide_and_act(instep_optimizer *optimizer, bool is_probe)
{
    TRY(schedules_ask_callbacks(optimizer));
    step_record record = {0};
    TRY(TOGETHER(optimizer, step_queue_verdict(optimizer, is_probe, &record)));
    TRY(TOGETHER(optimizer,
                 is_probe ? step_queue_perturbation(optimizer) : step_queue_update(optimizer)));
    return step_raise_alarm(optimizer, &record);
}

instep_status instep_optimizer_perturb(instep_optimizer *optimizer)
{
    TRY(check_needs_no_closure(optimizer));
    TRY(optimizer_check_own_weights(optimizer, "perturb again"));
    if (!optimizer->sam_stash.is_needed) {
        return FAIL(INSTEP_ERROR_ORDER,
                    "nothing is to be perturbed; set sam_rho before the commit");
    }
    return decide_and_act(optimizer, true);
}

instep_status instep_optimizer_step(instep_optimizer *optimizer)
{
    TRY(check_needs_no_closure(optimizer));
    return decide_and_act(optimizer, false);
}

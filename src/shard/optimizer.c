// An optimizer's life, and the checks that its calls start with.
#include "base/array.h"
#include "base/log.h"
#include "base/sized.h"
#include "shard/methods/methods.h"
#include "shard/schedules.h"

#include <inttypes.h>
#include <stdlib.h>

static instep_status check_options(const instep_optimizer_options *options)
{
    if (options->stage < INSTEP_STAGE_0 || options->stage > INSTEP_STAGE_2) {
        return FAIL((int)options->stage == 3 ? INSTEP_ERROR_UNSUPPORTED : INSTEP_ERROR_ARGUMENT,
                    "the stage is %d; it must be INSTEP_STAGE_0, INSTEP_STAGE_1 or INSTEP_STAGE_2",
                    (int)options->stage);
    }
    if ((unsigned)options->reduction > INSTEP_MEAN) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "the reduction is %d; it must be INSTEP_MEAN or INSTEP_SUM",
                    (int)options->reduction);
    }
    if (options->micro_batches < 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "micro_batches is %" PRId64 "; it cannot be negative",
                    options->micro_batches);
    }
    if (options->bucket_bytes < 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "bucket_bytes is %" PRId64 "; it cannot be negative",
                    options->bucket_bytes);
    }
    return precision_check_choices(options->master, options->state_format);
}

static int stage_number(instep_stage stage)
{
    if (stage == INSTEP_STAGE_DEFAULT) {
        return 1;
    }
    return stage == INSTEP_STAGE_0 ? 0 : (int)stage;
}

instep_status instep_optimizer_create(instep_world *world, const instep_optimizer_options *options,
                                      instep_optimizer **optimizer)
{
    REFUSE_NULL(optimizer);
    *optimizer = NULL;
    TRY(world_check(world));
    instep_optimizer_options chosen;
    TRY(SIZED_READ(instep_optimizer_options, options, &chosen));
    TRY(check_options(&chosen));

    instep_optimizer *created = NULL;
    TRY(NEW_ARRAY(created, 1));
    created->world = world;
    created->device = world->device;
    created->memory.device = world->device;
    created->layout = (plan_options){
        .ranks = world->info.ranks,
        .stage = stage_number(chosen.stage),
        .accumulates = chosen.micro_batches > 1,
        .bucket_bytes = chosen.bucket_bytes,
    };
    created->route = plan_route(&created->layout);
    created->most_micro_batches = created->layout.accumulates ? chosen.micro_batches : 1;
    created->master = chosen.master ? chosen.master : INSTEP_MASTER_EXACT;
    created->state_format = chosen.state_format ? chosen.state_format : INSTEP_STATE_FULL;
    created->seed = chosen.seed;
    settings_reset(&created->settings);
    created->settings.takes_mean = chosen.reduction != INSTEP_SUM;
    created->step_number = created->scale_started_at = 1;
    world->references++;
    *optimizer = created;
    return INSTEP_OK;
}

void instep_optimizer_destroy(instep_optimizer *optimizer)
{
    if (!optimizer) {
        return;
    }
    if (optimizer->update && fused_step_has_unseen_mismatch(optimizer->update)) {
        log_line(LOG_WARN,
                 "some of the last %d steps were left out, because the ranks had set "
                 "different hyperparameters, or had made different collective calls",
                 INSTEP_STEPS_IN_FLIGHT);
    }
    stash_free(&optimizer->sam_stash);
    stash_free(&optimizer->average_stash);
    methods_destroy(&optimizer->methods);
    schedules_free(optimizer);
    fused_step_destroy(optimizer->update);
    rule_book_free(&optimizer->rules);
    buckets_trim(optimizer, 0);
    holdings_trim(&optimizer->memory, 0);
    parameters_free(optimizer);
    free(optimizer->buckets);
    free(optimizer->has_gradient);
    free(optimizer->groups);
    free(optimizer->options);
    world_release(optimizer->world);
    free(optimizer);
}

instep_status optimizer_check(const instep_optimizer *optimizer)
{
    return optimizer ? world_check(optimizer->world)
                     : FAIL(INSTEP_ERROR_ARGUMENT, "the optimizer is null");
}

instep_status optimizer_check_own_weights(const instep_optimizer *optimizer, const char *action)
{
    TRY(optimizer_check(optimizer));
    if (optimizer->stand_in == STAND_IN_NONE) {
        return INSTEP_OK;
    }
    return FAIL(INSTEP_ERROR_ORDER, "cannot %s while %s first", action,
                optimizer->stand_in == STAND_IN_AVERAGE
                    ? "the average is swapped in; call instep_optimizer_swap_out_average"
                    : "the weights are perturbed; finish the step");
}

instep_status optimizer_check_between_steps(const instep_optimizer *optimizer, const char *action)
{
    TRY(optimizer_check_own_weights(optimizer, action));
    if (optimizer->is_mid_step) {
        return FAIL(INSTEP_ERROR_ORDER,
                    "cannot %s while step %" PRId64 " is taking gradients; finish it first", action,
                    optimizer->step_number);
    }
    return INSTEP_OK;
}

instep_status optimizer_check_committed(const instep_optimizer *optimizer)
{
    TRY(optimizer_check(optimizer));
    if (!optimizer->update) {
        return FAIL(INSTEP_ERROR_ORDER, "call instep_optimizer_commit first");
    }
    if (optimizer->committed_count < optimizer->parameter_count) {
        return FAIL(INSTEP_ERROR_ORDER, "\"%s\" is new; call instep_optimizer_commit again first",
                    optimizer->parameters[optimizer->committed_count]->name);
    }
    return INSTEP_OK;
}

instep_status optimizer_check_can_step(const instep_optimizer *optimizer)
{
    TRY(optimizer_check_committed(optimizer));
    if (optimizer->stand_in == STAND_IN_AVERAGE) {
        return optimizer_check_own_weights(optimizer, "train");
    }
    return groups_check_committed(optimizer);
}

#include "common/optimizer.h"

#include "common/batches.h"
#include "common/job.h"

#include <math.h>
#include <strings.h>

enum { HALF_RATE_STEP = 500 };

// clang-format off
static const struct {
    const char *rule;
    double rate;
} default_rates[] = {
    {"sgd", 0.2},      {"adagrad", 0.01}, {"adadelta", 1},  {"adamax", 0.002}, {"radam", 0.003},
    {"asgd", 0.2},     {"lion", 2e-4},    {"lamb", 0.01},   {"lars", 5},       {"ranger", 0.005},
    {"adafactor", 0.01}, {"muon", 0.01},  {"adamw_schedulefree", 0.0025}, {"soap", 0.003},
};
// clang-format on

static double default_rate(const char *rule)
{
    for (int i = 0; i < COUNT_OF(default_rates); i++) {
        if (strcasecmp(rule, default_rates[i].rule) == 0) {
            return default_rates[i].rate;
        }
    }
    return 0.001;
}

static bool follows(const training_options *options, const char *rule)
{
    return strcasecmp(options->optimizer, rule) == 0;
}

int32_t optimizer_other_group(const training_options *options)
{
    return follows(options, "muon") ? 1 : 0;
}

bool optimizer_keeps_average(const training_options *options)
{
    return options->ema_decay > 0 || follows(options, "adamw_schedulefree");
}

static const char *group_rule(const training_options *options, int32_t group)
{
    return group == 0 ? options->optimizer : "adamw";
}

double optimizer_first_rate(const training_options *options)
{
    return isnan(options->learning_rate) ? default_rate(options->optimizer)
                                         : options->learning_rate;
}

static void set_rates(instep_optimizer *optimizer, const training_options *options, double divisor)
{
    for (int32_t group = 0; group <= optimizer_other_group(options); group++) {
        const double rate =
            group == 0 ? optimizer_first_rate(options) : default_rate(group_rule(options, group));
        check(instep_optimizer_set(optimizer, group, "lr", rate / divisor));
    }
}

void optimizer_tune(instep_optimizer *optimizer, const training_options *options,
                    bool sets_schedule)
{
    set_rates(optimizer, options, 1);
    if (sets_schedule) {
        check(instep_optimizer_set_schedule(optimizer, INSTEP_ALL, "lr", options->schedule));
    }
    check(instep_optimizer_set(optimizer, INSTEP_ALL, "ema_decay", options->ema_decay));
}

instep_optimizer *optimizer_create(const training_options *options)
{
    if (follows(options, "lbfgs") || follows(options, "sparse_adam")) {
        job_fail(INSTEP_ERROR_ARGUMENT,
                 "--optimizer is \"%s\", which does not suit dense gradients of random batches",
                 options->optimizer);
    }
    // Ranks may have unequal shares, so a mean of their means would weigh samples unequally.
    const instep_optimizer_options settings = {
        .size = sizeof settings,
        .stage = options->stage,
        .reduction = INSTEP_SUM,
        .micro_batches = turns_for(micro_batch_count(options)),
        .bucket_bytes = options->bucket_bytes,
        .master = options->master,
        .state_format = options->state_format,
        .seed = options->seed,
        .overlap = options->overlap,
        .shard_ranks = options->shard_ranks,
        .reproducible = options->reproducible,
        .offload = options->offload,
    };
    instep_optimizer *optimizer = NULL;
    check(instep_optimizer_create(job.world, &settings, &optimizer));
    for (int32_t group = 0; group <= optimizer_other_group(options); group++) {
        check(instep_optimizer_add_group(optimizer, group_rule(options, group), NULL));
    }
    optimizer_tune(optimizer, options, true);
    check(instep_optimizer_set(optimizer, INSTEP_ALL, "divisor", (double)options->batch));
    check(
        instep_optimizer_set(optimizer, INSTEP_ALL, "loss_scaling", options->dtype == INSTEP_FP16));
    return optimizer;
}

instep_tensor weights_view(const instep_optimizer *optimizer, int32_t parameter)
{
    instep_tensor view;
    check(instep_optimizer_view_weights(optimizer, parameter, &view));
    return view;
}

instep_tensor gradient_view(instep_optimizer *optimizer, int32_t parameter)
{
    instep_tensor view;
    check(instep_optimizer_view_gradient(optimizer, parameter, &view));
    return view;
}

void gather_unit(instep_optimizer *optimizer, int64_t unit, int64_t next)
{
    check(instep_optimizer_gather(optimizer, unit));
    check(instep_optimizer_prefetch(optimizer, next));
}

void optimizer_step(instep_optimizer *optimizer, const training_options *options, int64_t step)
{
    // The rate does not depend on --steps, so a short run is the start of a long one.
    if (!options->schedule && !follows(options, "adamw_schedulefree")) {
        set_rates(optimizer, options, 1 + (double)step / HALF_RATE_STEP);
    }
    check(instep_optimizer_step(optimizer));
}

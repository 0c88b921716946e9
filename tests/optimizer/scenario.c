#include "optimizer/scenario.h"

#include "optimizer/dice.h"
#include "support/checks.h"

#include <string.h>

// Each kind of event has random numbers of its own.
typedef enum topic { OPTIONS, BATCH_COUNT, IDLENESS, GRADIENT, ORDER, WEIGHTS } topic;

static uint64_t random_for(const scenario *script, topic about, micro_batch batch, int item)
{
    const int keys[] = {about, batch.step, batch.rank, batch.index, batch.is_probe, item};
    uint64_t random = script->seed;
    for (int i = 0; i < COUNT_OF(keys); i++) {
        random = random_bits(&random) + keys[i];
    }
    return random;
}

static bool is_in_use(const scenario_group *about, const char *wrapper_option, int step)
{
    if (strcmp(wrapper_option, "sam_rho") == 0) {
        return about->is_sharp;
    }
    const bool is_average = strcmp(wrapper_option, "ema_decay") == 0;
    return step >= about->wrapped_from && (is_average ? about->averages : about->looks_ahead);
}

reference_group scenario_options(const scenario *script, int group, int step)
{
    const scenario_group *about = &script->groups[group];
    reference_group drawn = reference_group_of(about->rule);
    const int first_wrapper = reference_first_wrapper(drawn.rule);
    const micro_batch when = {.step = about->tuning == CHANGING_OPTIONS ? step : 0};
    uint64_t random = random_for(script, OPTIONS, when, group);
    do {
        for (int i = 0; reference_option(drawn.rule, i); i++) {
            const rule_option *option = reference_option(drawn.rule, i);
            const int any_column = below(&random, OPTION_CHOICES);
            const int column = about->tuning < DEFAULT_OPTIONS ? (int)about->tuning : any_column;
            if (i < first_wrapper ? about->tuning != DEFAULT_OPTIONS
                                  : is_in_use(about, option->name, step)) {
                drawn.values[i] = option->choices[column];
            }
        }
    } while (!reference_accepts(&drawn));
    return drawn;
}

bool scenario_perturbs(const scenario *script)
{
    bool found = false;
    for (int t = 0; t < script->tensor_count; t++) {
        const scenario_tensor *tensor = &script->tensors[t];
        found |= script->groups[tensor->group].is_sharp && !tensor->frozen && !tensor->first_step;
    }
    return found;
}

bool scenario_has_average(const scenario *script)
{
    bool found = false;
    for (int t = 0; t < script->tensor_count; t++) {
        const scenario_group *group = &script->groups[script->tensors[t].group];
        const bool has = group->averages || reference_group_of(group->rule).rule->evaluate;
        found |= has && !script->tensors[t].frozen;
    }
    return found;
}

int scenario_micro_batches(const scenario *script, int step, int rank)
{
    const bool may_differ = script->options.stage < INSTEP_STAGE_2 && !script->options.reproducible;
    const micro_batch when = {.step = step, .rank = script->uneven && may_differ ? rank : 0};
    uint64_t random = random_for(script, BATCH_COUNT, when, 0);
    return 1 + below(&random, script->options.micro_batches);
}

scenario_gradient scenario_gradient_of(const scenario *script, micro_batch batch, int tensor)
{
    const scenario_tensor *about = &script->tensors[tensor];
    uint64_t shared = random_for(script, IDLENESS, (micro_batch){.step = batch.step}, tensor);
    uint64_t own = random_for(script, GRADIENT, batch, tensor);
    const bool lucky = !one_in(&shared, 4) && one_in(&own, 2);
    return (scenario_gradient){
        .present = !about->frozen && batch.step >= about->first_step &&
                   (about->has_gradient == ALWAYS || (about->has_gradient == SOMETIMES && lucky)),
        .spoiled = batch.step == script->spoiled_step && batch.index == 0 &&
                   batch.rank == script->seed % script->ranks && about->count > 0,
        .start = below(&own, NOISE_STARTS),
    };
}

void scenario_order(const scenario *script, micro_batch batch, int order[MAX_TENSORS])
{
    uint64_t random = random_for(script, ORDER, batch, 0);
    for (int turn = 0; turn < script->tensor_count; turn++) {
        order[turn] = script->order == LAST_FIRST ? script->tensor_count - 1 - turn : turn;
    }
    if (script->order == SHUFFLED) {
        shuffle(&random, order, script->tensor_count);
    }
}

bool scenario_gives_weights(const scenario *script, int step, int tensor)
{
    const int first_step = script->tensors[tensor].first_step;
    return step == first_step || (step > first_step && step == script->rewritten_step);
}

double *scenario_weights(const scenario *script, int step, int rank, int tensor)
{
    const int64_t count = script->tensors[tensor].count;
    uint64_t random =
        random_for(script, WEIGHTS, (micro_batch){.step = step, .rank = rank}, tensor);
    const int64_t start = below(&random, INT32_MAX);
    const bool is_wide = script->tensors[tensor].held.dtype == INSTEP_FP64;
    double *weights = host_array(count, sizeof(double));
    for (int64_t i = 0; i < count; i++) {
        weights[i] = scenario_noise(is_wide ? INSTEP_FP64 : INSTEP_BF16, start + i);
    }
    return weights;
}

double scenario_noise(instep_dtype dtype, int64_t index)
{
    // Bits after the point. They leave room for the sum of 64 micro-batches.
    static const int bits[] = {
        [INSTEP_FP64] = 47, [INSTEP_FP32] = 18, [INSTEP_BF16] = 8, [INSTEP_FP16] = 11};
    const int64_t one = INT64_C(1) << bits[dtype];
    uint64_t random = index;
    return (double)((int64_t)(random_bits(&random) & (2 * one - 1)) - one) / (double)one;
}

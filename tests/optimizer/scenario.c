#include "optimizer/scenario.h"

#include "support/checks.h"

#include <math.h>

// Each kind of event has random numbers of its own.
typedef enum topic { OPTIONS, BATCH_COUNT, IDLENESS, GRADIENT, ORDER, WEIGHTS } topic;

static int below(uint64_t *random, int64_t limit)
{
    return (int)(random_bits(random) % limit);
}

static bool one_in(uint64_t *random, int odds)
{
    return below(random, odds) == 0;
}

#define PICK(random, choices) ((choices)[below(random, COUNT_OF(choices))])

static uint64_t random_for(const scenario *script, topic about, micro_batch batch, int item)
{
    const int keys[] = {about, batch.step, batch.rank, batch.index, item};
    uint64_t random = script->seed;
    for (int i = 0; i < COUNT_OF(keys); i++) {
        random = random_bits(&random) + keys[i];
    }
    return random;
}

// One draw a statement: C leaves the order of an initializer's expressions open.
static scenario_tensor draw_tensor(uint64_t *random, int group_count)
{
    // Shards are cut on multiples of 1,024 elements within a tensor.
    static const int64_t counts[] = {0,    1,    3,    17,   255,  1023,  1024,
                                     1025, 2048, 3001, 5000, 7168, 20011, 33795};
    static const instep_dtype dtypes[] = {INSTEP_FP32, INSTEP_BF16};
    static const gradient_home homes[] = {LIBRARY_HOLDS, LIBRARY_HOLDS, CALLER_HOLDS,
                                          CALLER_REBINDS};
    static const frequency frequencies[] = {ALWAYS, ALWAYS, ALWAYS, SOMETIMES, SOMETIMES, NEVER};
    static const int skews[] = {0, 0, 0, 1, 2, 3};
    scenario_tensor tensor = {0};
    tensor.count = PICK(random, counts);
    tensor.group = below(random, group_count);
    tensor.dtype = PICK(random, dtypes);
    tensor.gradient_dtype = PICK(random, dtypes);
    tensor.caller_holds_weights = one_in(random, 2);
    tensor.gradient_home = PICK(random, homes);
    tensor.transient = one_in(random, 4);
    tensor.weight_skew = PICK(random, skews);
    tensor.gradient_skew = PICK(random, skews);
    tensor.has_gradient = PICK(random, frequencies);
    tensor.frozen = one_in(random, 10);
    tensor.tied = one_in(random, 6);
    return tensor;
}

static void draw_tensors(uint64_t *random, scenario *script)
{
    script->tensor_count = 2 + below(random, MAX_TENSORS - 1);
    const int early_count = 1 + below(random, script->tensor_count);
    const int late_step = one_in(random, 2) ? below(random, script->steps) : 0;
    const bool alike = one_in(random, 3);
    for (int t = 0; t < script->tensor_count; t++) {
        scenario_tensor tensor = draw_tensor(random, script->group_count);
        if (alike && t > 0) {
            // As in most models: the library may then take paths that a mixture rules out.
            const int64_t count = tensor.count;
            tensor = script->tensors[0];
            tensor.count = count;
        }
        if (t == 0) {
            // So that no scenario is idle.
            tensor.count += 2048;
            tensor.group = 0;
            tensor.frozen = false;
            tensor.has_gradient = ALWAYS;
        }
        tensor.first_step = t < early_count ? 0 : late_step;
        script->tensors[t] = tensor;
    }
}

static instep_optimizer_options draw_options(uint64_t *random, int seed)
{
    static const instep_stage stages[] = {INSTEP_STAGE_0, INSTEP_STAGE_1, INSTEP_STAGE_2};
    static const instep_reduction reductions[] = {INSTEP_REDUCTION_DEFAULT, INSTEP_MEAN,
                                                  INSTEP_SUM};
    static const int64_t micro_batches[] = {1, 1, 2, 3};
    static const int64_t bucket_bytes[] = {0, 1, 20000};
    instep_optimizer_options options = {.size = sizeof options};
    options.stage = stages[seed % COUNT_OF(stages)];
    options.reduction = PICK(random, reductions);
    options.micro_batches = PICK(random, micro_batches);
    options.bucket_bytes = PICK(random, bucket_bytes);
    return options;
}

scenario scenario_draw(int seed, int ranks)
{
    static const report_order orders[] = {LAST_FIRST, FIRST_FIRST, SHUFFLED, ALL_AT_ONCE};
    static const tuning tunings[] = {DEFAULT_OPTIONS,  FIXED_OPTIONS,    FIXED_OPTIONS,
                                     CHANGING_OPTIONS, CHANGING_OPTIONS, CHANGING_OPTIONS};
    static const double divisors[] = {1, 1, 3, 0.7};
    static const double norms[] = {INFINITY, INFINITY, 5, 50};
    uint64_t random = seed;
    scenario script = {.seed = seed, .ranks = ranks};
    script.steps = 2 + below(&random, INSTEP_STEPS_IN_FLIGHT + 1);
    script.options = draw_options(&random, seed);
    script.uneven = one_in(&random, 2) && script.options.stage != INSTEP_STAGE_2;
    script.order = PICK(&random, orders);
    script.tuning = PICK(&random, tunings);
    script.divisor = PICK(&random, divisors);
    script.max_grad_norm = PICK(&random, norms);
    script.skip_nonfinite = !one_in(&random, 3);
    const bool spoiled = script.skip_nonfinite && one_in(&random, 3);
    script.spoiled_step = spoiled ? below(&random, script.steps - 1) : NO_STEP;
    script.rewritten_step = one_in(&random, 4) ? 1 + below(&random, script.steps - 1) : NO_STEP;
    script.group_count = 1 + below(&random, MAX_GROUPS);
    for (int g = 0; g < script.group_count; g++) {
        const int turn = g == 0 ? seed + seed / 3 : below(&random, reference_rule_count);
        script.rules[g] = &reference_rules[turn % reference_rule_count];
    }
    draw_tensors(&random, &script);
    return script;
}

reference_group scenario_group(const scenario *script, int group, int step)
{
    const reference_rule *rule = script->rules[group];
    reference_group drawn = reference_group_of(rule->name);
    if (script->tuning == DEFAULT_OPTIONS) {
        return drawn;
    }
    const micro_batch when = {.step = script->tuning == CHANGING_OPTIONS ? step : 0};
    uint64_t random = random_for(script, OPTIONS, when, group);
    do {
        for (int i = 0; rule->options[i].name; i++) {
            drawn.values[i] = PICK(&random, rule->options[i].choices);
        }
    } while (!reference_accepts(&drawn));
    return drawn;
}

int scenario_micro_batches(const scenario *script, int step, int rank)
{
    const micro_batch when = {.step = step, .rank = script->uneven ? rank : 0};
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
        if (script->order == SHUFFLED) {
            const int other = below(&random, turn + 1);
            order[turn] = order[other];
            order[other] = turn;
        }
    }
}

bool scenario_gives_weights(const scenario *script, int step, int tensor)
{
    const int first_step = script->tensors[tensor].first_step;
    return step == first_step || (step > first_step && step == script->rewritten_step);
}

float *scenario_weights(const scenario *script, int step, int rank, int tensor)
{
    const int64_t count = script->tensors[tensor].count;
    uint64_t random = random_for(script, WEIGHTS, (micro_batch){step, rank, 0}, tensor);
    const int64_t start = below(&random, INT32_MAX);
    float *weights = host_array(count, sizeof(float));
    for (int64_t i = 0; i < count; i++) {
        weights[i] = scenario_noise(INSTEP_BF16, start + i);
    }
    return weights;
}

float scenario_noise(instep_dtype dtype, int64_t index)
{
    // 18 bits after the point leave fp32 room for the sum of 64 micro-batches.
    const int one = dtype == INSTEP_BF16 ? 1 << 8 : 1 << 18;
    uint64_t random = index;
    return (float)((int)(random_bits(&random) & (2 * one - 1)) - one) / (float)one;
}

// The layout never changes the answer: nor does the backend, the thread count or the vector width.
#include "optimizer/repertoire.h"
#include "optimizer/suites.h"
#include "optimizer/trial.h"
#include "support/checks.h"

#include <stdlib.h>

enum { MOST_DRAWN = 6 };

// A scenario that may run at any stage, with the bits that one CPU thread gives it.
typedef struct yardstick {
    scenario script;
    prediction expected;
    fingerprint bits;
} yardstick;

typedef struct yardsticks {
    int count;
    yardstick each[MOST_DRAWN + NARROW_TURNS + 3];
} yardsticks;

static yardsticks all;

static instep_status create_world_of_one(instep_backend backend, int threads, instep_world **world)
{
    const instep_world_options options = {
        .size = sizeof options, .backend = backend, .threads = threads, .single_gpu = INSTEP_ON};
    return instep_world_create(&options, world);
}

static scenario draw_clipped_scenario(int index)
{
    const repertoire range = kernels_come_cheap() && index % 2 ? ANY_KERNELS : FEW_KERNELS;
    scenario script = scenario_draw(100 * test_ranks + index, test_ranks, range);
    script.options.reduction = index % 2 == 0 ? INSTEP_SUM : INSTEP_MEAN;
    script.uneven = false;
    script.limits.max_norm = 1;
    if (index == 1 && test_ranks == 1) {
        script.tensors[0].count = 200003; // Enough to be shared out among threads.
    }
    return script;
}

static void choose_scripts(void)
{
    const int drawn = test_ranks == 1 ? MOST_DRAWN : ranks_share_a_gpu() ? 1 : 2;
    for (int i = 0; i < drawn; i++) {
        all.each[all.count++].script = draw_clipped_scenario(i);
    }
    if (!every_rule_runs_here() && !kernels_come_cheap()) {
        return;
    }
    all.each[all.count++].script = scenario_of_every_rule(test_ranks, 0, INSTEP_FP32);
    all.each[all.count++].script = scenario_of_every_rule_narrowed(test_ranks, 0);
    if (!kernels_come_cheap()) {
        return;
    }
    all.each[all.count++].script = scenario_of_every_rule(test_ranks, 0, INSTEP_FP64);
    all.each[all.count++].script = scenario_wrapped(scenario_of_every_rule_narrowed(test_ranks, 1));
    for (int turn = 1; test_ranks == 1 && turn < NARROW_TURNS; turn++) {
        all.each[all.count++].script = scenario_of_every_rule_narrowed(test_ranks, turn);
    }
}

// The first group of tests to need them does this.
static int measure_yardsticks(void **state)
{
    (void)state;
    if (all.count > 0) {
        return 0;
    }
    choose_scripts();
    instep_world *world = NULL;
    assert_ok(create_world_of_one(INSTEP_BACKEND_CPU, 1, &world));
    for (yardstick *stick = all.each; stick < all.each + all.count; stick++) {
        stick->expected = predict(&stick->script);
        stick->bits = trial_run(world, &stick->script, &stick->expected);
    }
    instep_world_destroy(world);
    assert_true(all.each[0].expected.last_norm > all.each[0].script.limits.max_norm);
    return 0;
}

// `change` may be null.
static void assert_same_bits(instep_world *world, void (*change)(scenario *script, int variant),
                             int variant)
{
    for (const yardstick *stick = all.each; stick < all.each + all.count; stick++) {
        scenario script = stick->script;
        if (change) {
            change(&script, variant);
        }
        const fingerprint bits = trial_run(world, &script, &stick->expected);
        assert_int_equal(bits.held, stick->bits.held);
        assert_int_equal(bits.shown, stick->bits.shown);
    }
}

// The three variants have every stage and every bucket size. The seed shifts the pairs.
static void change_layout(scenario *script, int variant)
{
    static const instep_stage stages[] = {INSTEP_STAGE_0, INSTEP_STAGE_1, INSTEP_STAGE_2};
    static const int64_t bucket_bytes[] = {1, 0, 20000};
    script->options.stage = stages[variant % 3];
    script->options.bucket_bytes = bucket_bytes[(variant + script->seed) % 3];
}

// The caller holds everything. The gradients are skewed differently from the weights.
static void change_skew(scenario *script, int skew)
{
    for (int t = 0; t < script->tensor_count; t++) {
        script->tensors[t].caller_holds_weights = true;
        script->tensors[t].gradient_home = CALLER_HOLDS;
        script->tensors[t].weight_skew = skew;
        script->tensors[t].gradient_skew = 3 * skew;
    }
}

static void ranks_stages_and_buckets_change_no_bit(void **state)
{
    (void)state;
    for (int variant = 0; variant < 3; variant++) {
        assert_same_bits(test_world, change_layout, variant);
    }
}

// It takes the micro-batches of all ranks.
static void a_world_of_one_on_this_backend_gives_the_same_bits(void **state)
{
    (void)state;
    instep_world *world = NULL;
    assert_ok(create_world_of_one(test_world_info().backend, 0, &world));
    const yardstick *stick = &all.each[0];
    assert_int_equal(trial_run(world, &stick->script, &stick->expected).held, stick->bits.held);
    instep_world_destroy(world);
}

static void alignment_changes_no_bit(void **state)
{
    (void)state;
    if (test_ranks == 1) {
        assert_same_bits(test_world, change_skew, 0);
    }
    assert_same_bits(test_world, change_skew, 1);
}

static fingerprint bits_with_weights_in(instep_dtype dtype, int seed)
{
    scenario script = scenario_draw(seed, test_ranks, FEW_KERNELS);
    for (scenario_tensor *tensor = script.tensors; tensor < script.tensors + MAX_TENSORS;
         tensor++) {
        if (!script.groups[tensor->group].pinned.dtype) {
            tensor->held.dtype = dtype;
        }
    }
    return trial_against_reference(test_world, script);
}

static void exact_masters_are_those_of_an_fp32_run(void **state)
{
    (void)state;
    for (int seed = 0; seed < 4; seed++) {
        const uint64_t full = bits_with_weights_in(INSTEP_FP32, seed).held;
        assert_int_equal(bits_with_weights_in(INSTEP_BF16, seed).held, full);
        if (kernels_come_cheap()) {
            assert_int_equal(bits_with_weights_in(INSTEP_FP16, seed).held, full);
        }
    }
}

static void threads_change_no_bit(void **state)
{
    (void)state;
    static const int thread_counts[] = {2, 3, 7};
    for (int i = 0; i < COUNT_OF(thread_counts); i++) {
        instep_world *world = NULL;
        assert_ok(create_world_of_one(INSTEP_BACKEND_CPU, thread_counts[i], &world));
        instep_device_info info = {.size = sizeof info};
        assert_ok(instep_device_get_info(instep_world_device(world), &info));
        assert_int_equal(info.compute_units, thread_counts[i]);
        assert_same_bits(world, NULL, 0);
        instep_world_destroy(world);
    }
}

static void assert_same_bits_or_refusal(const char *isa, bool available)
{
    instep_world *world = NULL;
    setenv("INSTEP_CPU_ISA", isa, 1);
    const instep_status status = create_world_of_one(INSTEP_BACKEND_CPU, 0, &world);
    unsetenv("INSTEP_CPU_ISA");
    if (available) {
        assert_ok(status);
        assert_same_bits(world, NULL, 0);
        assert_same_bits(world, change_skew, 1);
        instep_world_destroy(world);
    } else {
        assert_fails(status, INSTEP_ERROR_UNAVAILABLE, isa);
    }
}

static void each_instruction_set_gives_the_same_bits_or_is_refused(void **state)
{
    (void)state;
    assert_same_bits_or_refusal("baseline", true);
#ifdef __x86_64__
    assert_same_bits_or_refusal("avx2", __builtin_cpu_supports("avx2"));
    assert_same_bits_or_refusal("avx512", __builtin_cpu_supports("avx512bw"));
#endif
}

int run_same_bits_tests(void)
{
    const struct CMUnitTest layouts[] = {cmocka_unit_test(ranks_stages_and_buckets_change_no_bit)};
    const struct CMUnitTest formats[] = {
        cmocka_unit_test(a_world_of_one_on_this_backend_gives_the_same_bits),
        cmocka_unit_test(exact_masters_are_those_of_an_fp32_run),
        cmocka_unit_test(alignment_changes_no_bit),
    };
    const struct CMUnitTest processors[] = {
        cmocka_unit_test(threads_change_no_bit),
        cmocka_unit_test(each_instruction_set_gives_the_same_bits_or_is_refused),
    };
    int failures = cmocka_run_group_tests(layouts, measure_yardsticks, NULL);
    if (test_ranks <= 3 && !ranks_share_a_gpu()) {
        failures += cmocka_run_group_tests(formats, measure_yardsticks, NULL);
    }
    if (test_ranks == 1 && test_world_info().backend == INSTEP_BACKEND_CPU) {
        failures += cmocka_run_group_tests(processors, measure_yardsticks, NULL);
    }
    for (int i = 0; i < all.count; i++) {
        prediction_free(&all.each[i].expected);
    }
    return failures;
}

// The layout never changes the answer: nor does the backend, the thread count or the vector width.
#include "optimizer/suites.h"
#include "optimizer/trial.h"
#include "support/checks.h"

#include <stdlib.h>

// A scenario that may run at any stage, with the bits that one CPU thread gives it.
typedef struct yardstick {
    scenario script;
    prediction expected;
    uint64_t bits;
} yardstick;

typedef struct yardsticks {
    int count;
    yardstick each[6];
} yardsticks;

static instep_status create_world_of_one(instep_backend backend, int threads, instep_world **world)
{
    const instep_world_options options = {
        .size = sizeof options, .backend = backend, .threads = threads, .single_gpu = INSTEP_ON};
    return instep_world_create(&options, world);
}

static scenario draw_clipped_scenario(int index)
{
    scenario script = scenario_draw(100 * test_ranks + index, test_ranks);
    script.options.reduction = index % 2 == 0 ? INSTEP_SUM : INSTEP_MEAN;
    script.uneven = false;
    script.max_grad_norm = 2;
    if (index == 1) {
        script.tensors[0].count = 300007; // Enough to be shared out among threads.
    }
    return script;
}

static int measure_yardsticks(void **state)
{
    yardsticks *all = *state = host_array(1, sizeof(yardsticks));
    all->count = test_ranks == 1 ? COUNT_OF(all->each) : ranks_share_a_gpu() ? 1 : 2;
    instep_world *world = NULL;
    assert_ok(create_world_of_one(INSTEP_BACKEND_CPU, 1, &world));
    for (int i = 0; i < all->count; i++) {
        yardstick *stick = &all->each[i];
        stick->script = draw_clipped_scenario(i);
        stick->expected = predict(&stick->script);
        assert_true(stick->expected.last_norm > stick->script.max_grad_norm);
        stick->bits = trial_run(world, &stick->script, &stick->expected);
    }
    instep_world_destroy(world);
    return 0;
}

static int free_yardsticks(void **state)
{
    yardsticks *all = *state;
    for (int i = 0; i < all->count; i++) {
        prediction_free(&all->each[i].expected);
    }
    free(all);
    return 0;
}

// `change` may be null.
static void assert_same_bits(const yardsticks *all, instep_world *world,
                             void (*change)(scenario *script, int variant), int variant)
{
    for (const yardstick *stick = all->each; stick < all->each + all->count; stick++) {
        scenario script = stick->script;
        if (change) {
            change(&script, variant);
        }
        assert_int_equal(trial_run(world, &script, &stick->expected), stick->bits);
    }
}

// The first three of the nine variants already have every stage and every bucket size.
static void change_layout(scenario *script, int variant)
{
    static const instep_stage stages[] = {INSTEP_STAGE_0, INSTEP_STAGE_1, INSTEP_STAGE_2};
    static const int64_t bucket_bytes[] = {1, 0, 20000};
    script->options.stage = stages[variant % 3];
    script->options.bucket_bytes = bucket_bytes[(variant + variant / 3) % 3];
}

static void change_dtype(scenario *script, int dtype)
{
    for (int t = 0; t < script->tensor_count; t++) {
        script->tensors[t].dtype = (instep_dtype)dtype;
    }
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
    const int variants = ranks_share_a_gpu() ? 3 : 9;
    for (int variant = 0; variant < variants; variant++) {
        assert_same_bits(*state, test_world, change_layout, variant);
    }
}

static void a_world_of_one_on_this_backend_gives_the_same_bits(void **state)
{
    instep_world *world = NULL;
    assert_ok(create_world_of_one(test_world_info().backend, 0, &world));
    assert_same_bits(*state, world, NULL, 0);
    instep_world_destroy(world);
}

static void a_bf16_run_has_the_masters_of_an_fp32_run(void **state)
{
    assert_same_bits(*state, test_world, change_dtype, INSTEP_FP32);
    assert_same_bits(*state, test_world, change_dtype, INSTEP_BF16);
}

static void alignment_changes_no_bit(void **state)
{
    assert_same_bits(*state, test_world, change_skew, 0);
    assert_same_bits(*state, test_world, change_skew, 1);
}

static void threads_change_no_bit(void **state)
{
    static const int thread_counts[] = {2, 3, 7};
    for (int i = 0; i < COUNT_OF(thread_counts); i++) {
        instep_world *world = NULL;
        assert_ok(create_world_of_one(INSTEP_BACKEND_CPU, thread_counts[i], &world));
        instep_device_info info = {.size = sizeof info};
        assert_ok(instep_device_get_info(instep_world_device(world), &info));
        assert_int_equal(info.compute_units, thread_counts[i]);
        assert_same_bits(*state, world, NULL, 0);
        instep_world_destroy(world);
    }
}

static void assert_same_bits_or_refusal(const yardsticks *all, const char *isa, bool available)
{
    instep_world *world = NULL;
    setenv("INSTEP_CPU_ISA", isa, 1);
    const instep_status status = create_world_of_one(INSTEP_BACKEND_CPU, 0, &world);
    unsetenv("INSTEP_CPU_ISA");
    if (available) {
        assert_ok(status);
        assert_same_bits(all, world, NULL, 0);
        instep_world_destroy(world);
    } else {
        assert_fails(status, INSTEP_ERROR_UNAVAILABLE, isa);
    }
}

static void each_instruction_set_gives_the_same_bits_or_is_refused(void **state)
{
    assert_same_bits_or_refusal(*state, "baseline", true);
#ifdef __x86_64__
    assert_same_bits_or_refusal(*state, "avx2", __builtin_cpu_supports("avx2"));
    assert_same_bits_or_refusal(*state, "avx512", __builtin_cpu_supports("avx512bw"));
#endif
}

int run_same_bits_tests(void)
{
    const struct CMUnitTest layouts[] = {cmocka_unit_test(ranks_stages_and_buckets_change_no_bit)};
    const struct CMUnitTest formats[] = {
        cmocka_unit_test(a_world_of_one_on_this_backend_gives_the_same_bits),
        cmocka_unit_test(a_bf16_run_has_the_masters_of_an_fp32_run),
        cmocka_unit_test(alignment_changes_no_bit),
    };
    const struct CMUnitTest processors[] = {
        cmocka_unit_test(threads_change_no_bit),
        cmocka_unit_test(each_instruction_set_gives_the_same_bits_or_is_refused),
    };
    int failures = cmocka_run_group_tests(layouts, measure_yardsticks, free_yardsticks);
    if (!ranks_share_a_gpu()) {
        failures += cmocka_run_group_tests(formats, measure_yardsticks, free_yardsticks);
    }
    if (test_ranks == 1 && test_world_info().backend == INSTEP_BACKEND_CPU) {
        failures += cmocka_run_group_tests(processors, measure_yardsticks, free_yardsticks);
    }
    return failures;
}

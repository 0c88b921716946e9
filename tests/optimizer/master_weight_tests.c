// A bf16 weight and its remainder are together an exact fp32 master.
#include "optimizer/fixture.h"
#include "optimizer/suites.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

// Long enough for a kernel's vector loop, its tail, and more than one shard.
enum { COUNT = 2051 };

// A bf16 vector whose masters have these bits, over and over: one step of SGD from zero sets them.
static instep_optimizer *with_masters(void **state, const uint32_t *bits, int period)
{
    instep_optimizer_options options = options_of(state);
    options.reduction = INSTEP_SUM;
    instep_optimizer *optimizer =
        optimizer_with(options, "sgd", SETTINGS({"lr", 1}, {"skip_nonfinite", 0}));
    instep_parameter parameter = zeros("weight", COUNT, INSTEP_BF16);
    parameter.gradient_dtype = INSTEP_FP32;
    add_and_commit(optimizer, parameter);
    float gradient[COUNT] = {0};
    for (int i = 0; test_rank == 0 && i < COUNT; i++) {
        gradient[i] = -float_of(bits[i % period]);
    }
    report(optimizer, 0, gradient);
    assert_ok(instep_optimizer_step(optimizer));
    return optimizer;
}

static float *visible_weights(instep_optimizer *optimizer)
{
    return read_floats(test_device, INSTEP_BF16, weights_of(optimizer, 0).memory);
}

static void masters_are_exact_and_weights_round_ties_away_from_zero(void **state)
{
    static const uint32_t cases[][2] = {
        {0x3f807fff, 0x3f80}, // Just below a tie.
        {0x3f808000, 0x3f81}, // A tie. To even it would go down.
        {0x3f818000, 0x3f82}, // A tie above an odd weight.
        {0xbf808000, 0xbf81}, // A negative tie.
        {0x3f808001, 0x3f81}, // Just above a tie.
        {0x3fffffff, 0x4000}, // A carry into the exponent.
        {0x00000001, 0x0000}, // The smallest subnormal.
        {0x80008000, 0x8001}, // A subnormal tie.
        {0x7f7f0000, 0x7f7f}, // The largest bf16.
        {0x7f7f7fff, 0x7f7f}, // The last to round to it.
        {0x7f7fffff, 0x7f80}, // The largest fp32 shows as infinity, yet is not lost.
        {0x7f800000, 0x7f80}, // Infinity.
        {0xff800000, 0xff80}, // Minus infinity.
    };
    uint32_t masters[COUNT_OF(cases)];
    for (int i = 0; i < COUNT_OF(cases); i++) {
        masters[i] = cases[i][0];
    }
    instep_optimizer *optimizer = with_masters(state, masters, COUNT_OF(cases));
    step_with(optimizer, 0); // Takes each master apart and puts it together again.
    float *master = state_of(optimizer, 0, "master");
    float *visible = visible_weights(optimizer);
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(bits_of(master[i]), cases[i % COUNT_OF(cases)][0]);
        assert_int_equal(bits_of(visible[i]) >> 16, cases[i % COUNT_OF(cases)][1]);
    }
    free(master);
    free(visible);
    instep_optimizer_destroy(optimizer);
}

// Rounded as integers, the first two would become zeros and the third infinity.
static void every_nan_stays_a_nan(void **state)
{
    static const uint32_t nans[] = {0x7fffffff, 0xffff8000, 0x7f800001, 0x7fc00000, 0x7fc08000};
    instep_optimizer *optimizer = with_masters(state, nans, COUNT_OF(nans));
    for (int step = 0; step < 2; step++) {
        float *master = state_of(optimizer, 0, "master");
        float *visible = visible_weights(optimizer);
        for (int i = 0; i < COUNT; i++) {
            assert_true(isnan(master[i]) && isnan(visible[i]));
        }
        free(master);
        free(visible);
        step_with(optimizer, 0);
    }
    instep_optimizer_destroy(optimizer);
}

// Pruning does this, and does not say so. Zero plus a negative remainder would wrap into a NaN.
static void a_weight_zeroed_over_a_stale_remainder_stays_zero(void **state)
{
    static const uint32_t masters[] = {0x3f80c000, 0x3f808000, 0x3f804000};
    instep_optimizer *optimizer = with_masters(state, masters, COUNT_OF(masters));
    float pruned[COUNT];
    for (int i = 0; i < COUNT; i++) {
        pruned[i] = i % 2 ? -0.0F : 0.0F;
    }
    write_floats(test_device, pruned, INSTEP_BF16, weights_of(optimizer, 0).memory);
    step_with(optimizer, 0);
    assert_weights(optimizer, 0, 0);
    float *master = state_of(optimizer, 0, "master");
    for (int i = 0; i < COUNT; i++) {
        assert_near(master[i], 0, FLT_MIN);
    }
    free(master);
    instep_optimizer_destroy(optimizer);
}

static void changed_weights_lose_their_remainders_and_keep_their_state(void **state)
{
    instep_optimizer *optimizer = adam_optimizer(options_of(state));
    add_and_commit(optimizer, ones("weight", COUNT, INSTEP_BF16));
    step_with(optimizer, 1);
    if (test_rank != 0) {
        assert_ok(instep_device_fill(test_device, 0, weights_of(optimizer, 0).memory));
    }
    assert_ok(instep_optimizer_weights_changed(optimizer));
    assert_weights(optimizer, 0, 0.8984375);
    assert_state(optimizer, 0, "master", 0.8984375);
    assert_state(optimizer, 0, "exp_avg", 0.1);
    assert_int_equal(step_count_of(optimizer, 0), 1);
    instep_optimizer_destroy(optimizer);
}

int run_master_weight_tests(void)
{
    const struct CMUnitTest master_weights[] = {
        cmocka_unit_test(masters_are_exact_and_weights_round_ties_away_from_zero),
        cmocka_unit_test(every_nan_stays_a_nan),
        cmocka_unit_test(a_weight_zeroed_over_a_stale_remainder_stays_zero),
        AT_EVERY_STAGE(changed_weights_lose_their_remainders_and_keep_their_state),
    };
    return cmocka_run_group_tests(master_weights, NULL, NULL);
}

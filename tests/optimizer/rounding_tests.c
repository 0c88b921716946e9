// Stochastic rounding of weights: right on average, and without a pattern.
#include "optimizer/fixture.h"
#include "optimizer/suites.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 16384 };

static const instep_dtype half_types[] = {INSTEP_BF16, INSTEP_FP16};

// Two tensors whose weights all start alike, under SGD at a rate of 1.
typedef struct twins {
    instep_dtype dtype;
    instep_master master;
    float start;
    uint64_t seed;
    bool is_reversed; // "second" is added first.
} twins;

static instep_optimizer *create_twins(void **state, twins pair)
{
    instep_optimizer_options options = options_of(state);
    options.master = pair.master;
    options.seed = pair.seed;
    instep_optimizer *optimizer = sgd_optimizer(options);
    float *start = repeated(pair.start, COUNT);
    void *initial = encode(pair.dtype, start, COUNT);
    for (int t = 0; t < 2; t++) {
        instep_parameter parameter =
            zeros(t == pair.is_reversed ? "first" : "second", COUNT, pair.dtype);
        parameter.gradient_dtype = INSTEP_FP32;
        parameter.initial = initial;
        add(optimizer, parameter);
    }
    assert_ok(instep_optimizer_commit(optimizer));
    free(initial);
    free(start);
    return optimizer;
}

// The finest step that the master can take.
static float last_place(twins pair)
{
    const double spacing = spacing_at(pair.dtype, pair.start);
    return (float)(pair.master == INSTEP_MASTER_24_BIT ? spacing / 256 : spacing);
}

static void raise_both(instep_optimizer *optimizer, float distance)
{
    report_uniform(optimizer, 1, -distance);
    step_with(optimizer, -distance);
}

// Which weights of "first" and of "second" went up, from halfway between two values.
typedef struct tosses {
    bool is_up[2][COUNT];
} tosses;

static tosses toss(void **state, twins pair)
{
    instep_optimizer *optimizer = create_twins(state, pair);
    raise_both(optimizer, last_place(pair) / 2);
    tosses result;
    for (int t = 0; t < 2; t++) {
        float *master = state_of(optimizer, t, "master");
        for (int i = 0; i < COUNT; i++) {
            assert_true(master[i] == pair.start || master[i] == pair.start + last_place(pair));
            result.is_up[t != pair.is_reversed][i] = master[i] > pair.start;
        }
        free(master);
    }
    instep_optimizer_destroy(optimizer);
    return result;
}

// They agree as often as fair coins would, within five standard deviations.
static void assert_unrelated(const bool *some, const bool *others, int count)
{
    int agreements = 0;
    for (int i = 0; i < count; i++) {
        agreements += some[i] == others[i];
    }
    assert_near(agreements, count / 2.0, 5 * sqrt(count) / 2);
}

static void equal_tensors_get_different_unbiased_patterns(void **state)
{
    static const bool all_down[COUNT];
    static const int lags[] = {1, 2, 3, 4, 8, 16, 32, 128, 1024, 4096};
    for (int type = 0; type < COUNT_OF(half_types); type++) {
        for (instep_master master = INSTEP_MASTER_24_BIT; master <= INSTEP_MASTER_NONE; master++) {
            const tosses got = toss(state, (twins){half_types[type], master, .start = 1.5F});
            assert_unrelated(got.is_up[0], all_down, COUNT);
            assert_unrelated(got.is_up[1], all_down, COUNT);
            assert_unrelated(got.is_up[0], got.is_up[1], COUNT);
            for (int i = 0; i < COUNT_OF(lags); i++) {
                assert_unrelated(got.is_up[0], got.is_up[0] + lags[i], COUNT - lags[i]);
            }
        }
    }
}

static void the_pattern_follows_the_seed_and_the_name_but_not_the_order(void **state)
{
    twins pair = {INSTEP_BF16, INSTEP_MASTER_NONE, .start = 1.5F};
    const tosses usual = toss(state, pair);
    pair.is_reversed = true;
    const tosses reversed = toss(state, pair);
    assert_memory_equal(&reversed, &usual, sizeof usual);
    static const uint64_t seeds[] = {1, UINT64_C(1) << 63};
    for (int i = 0; i < COUNT_OF(seeds); i++) {
        pair.seed = seeds[i];
        const tosses reseeded = toss(state, pair);
        assert_unrelated(reseeded.is_up[0], usual.is_up[0], COUNT);
        assert_unrelated(reseeded.is_up[1], usual.is_up[1], COUNT);
    }
}

// Rounded to nearest, no weight would move. If each step had the same random bits, a sixteenth of
// them would move in every step, which shows in the variance.
static void check_tiny_updates(void **state, twins pair)
{
    enum { STEPS = 16 };
    const double share = 1.0 / 16;
    instep_optimizer *optimizer = create_twins(state, pair);
    for (int step = 0; step < STEPS; step++) {
        raise_both(optimizer, (float)share * last_place(pair));
    }
    float *master = state_of(optimizer, 0, "master");
    double mean = 0;
    double variance = 0;
    for (int i = 0; i < COUNT; i++) {
        const double places = (master[i] - pair.start) / last_place(pair);
        mean += places / COUNT;
        variance += (places - STEPS * share) * (places - STEPS * share) / COUNT;
    }
    const double binomial = STEPS * share * (1 - share);
    assert_near(mean, STEPS * share, 5 * sqrt(binomial / COUNT));
    assert_near(variance, binomial, 0.1 * binomial);
    free(master);
    instep_optimizer_destroy(optimizer);
}

static void tiny_updates_add_up_on_average(void **state)
{
    static const float starts[] = {1.5F, -1.5F, 0x1.8p-18F}; // The last is subnormal in fp16.
    for (int type = 0; type < COUNT_OF(half_types); type++) {
        for (instep_master master = INSTEP_MASTER_24_BIT; master <= INSTEP_MASTER_NONE; master++) {
            for (int i = 0; i < COUNT_OF(starts); i++) {
                check_tiny_updates(state, (twins){half_types[type], master, .start = starts[i]});
            }
        }
    }
}

int run_rounding_tests(void)
{
    const struct CMUnitTest rounding[] = {
        cmocka_unit_test(equal_tensors_get_different_unbiased_patterns),
        AT_EVERY_STAGE(the_pattern_follows_the_seed_and_the_name_but_not_the_order),
        cmocka_unit_test(tiny_updates_add_up_on_average),
    };
    return cmocka_run_group_tests(rounding, NULL, NULL);
}

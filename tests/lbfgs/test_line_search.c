// The two pieces of L-BFGS that are pure arithmetic: its line search, and its exact sums.
#include "shard/methods/lbfgs/line_search.h"

#include "support/checks.h"

#include "exact_sum.h"

#include <float.h>

typedef struct sample {
    double loss;
    double slope;
} sample;

typedef sample curve(double t);

static sample bowl(double t)
{
    return (sample){(t - 3) * (t - 3), 2 * (t - 3)};
}

static sample slope(double t)
{
    return (sample){-t, -1};
}

// This and the next are the first two of Moré and Thuente's test functions.
static sample hump(double t)
{
    return (sample){-t / (t * t + 2), (t * t - 2) / pow(t * t + 2, 2)};
}

static sample quintic(double t)
{
    const double u = t + 0.004;
    return (sample){pow(u, 5) - 2 * pow(u, 4), 5 * pow(u, 4) - 8 * pow(u, 3)};
}

static sample wall(double t)
{
    return (sample){pow(t, 16) - t, 16 * pow(t, 15) - 1};
}

static sample kink(double t)
{
    return (sample){fabs(t - 1), (t > 1) - (t < 1)};
}

static sample waves(double t)
{
    return (sample){cos(9 * t + 0.3) - t / 4, -9 * sin(9 * t + 0.3) - 0.25};
}

// Also checks the promise that lets a caller keep just one gradient.
static line_search search_along(curve *line, double first, double further, double least_change)
{
    line_search search = line_search_begin(line(0).loss, line(0).slope, first,
                                           (line_limits){further, 1, least_change});
    for (bool goes_on = true; goes_on;) {
        const int64_t before = line_search_best(&search).trial;
        const sample found = line(search.next);
        goes_on = line_search_take(&search, found.loss, found.slope);
        const line_point best = line_search_best(&search);
        assert_true(best.trial == before || best.trial == search.trials || best.trial == 0);
        assert_true(isfinite(best.loss) && isfinite(best.slope) && isfinite(search.next));
    }
    assert_true((double)search.trials <= further + 1);
    return search;
}

static void assert_strong_wolfe(curve *line, const line_search *search)
{
    const double length = line_search_best(search).length;
    assert_true(line(length).loss <= line(0).loss + 1e-4 * length * line(0).slope);
    assert_true(fabs(line(length).slope) <= 0.9 * fabs(line(0).slope));
}

static void it_ends_where_pytorch_does_in_as_many_trials(void **state)
{
    (void)state;
    static const struct {
        curve *line;
        double first;
        double further;
        double least_change;
        int64_t trials;
        double length;
    } cases[] = {
#include "lbfgs/pytorch_searches.inc"
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const line_search search =
            search_along(cases[i].line, cases[i].first, cases[i].further, cases[i].least_change);
        assert_int_equal(search.trials, cases[i].trials);
        assert_near(line_search_best(&search).length, cases[i].length, 1e-9 * cases[i].length);
    }
}

// Beyond 140 the hump is level, and lower than the origin by too little. From there, as in PyTorch,
// it ends at a lower loss that does not meet them.
static void from_near_and_far_it_meets_the_strong_wolfe_conditions(void **state)
{
    (void)state;
    curve *const smooth[] = {bowl, hump, quintic, wall};
    uint64_t random = 1;
    for (int i = 0; i < 2000; i++) {
        curve *line = smooth[i % COUNT_OF(smooth)];
        const line_search search =
            search_along(line, pow(1e4, random_float(&random)) / 100, 200, 0);
        assert_strong_wolfe(line, &search);
    }
}

static sample beyond_the_edge;

static sample cliff(double t)
{
    return t > 4 ? beyond_the_edge : bowl(t);
}

static void a_value_that_is_not_finite_means_too_far(void **state)
{
    (void)state;
    const sample bad[] = {{NAN, NAN}, {INFINITY, 1}, {-INFINITY, -1}, {-5, NAN}, {-5, -INFINITY}};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        beyond_the_edge = bad[i];
        line_search search = search_along(cliff, 100, 25, 1e-9);
        assert_strong_wolfe(cliff, &search);
        for (int further = 0; further < 3; further++) {
            search = search_along(cliff, 100, further, 1e-9);
            assert_int_equal(line_search_best(&search).trial, 0);
        }
    }
}

static sample ramp(double t)
{
    return t > 4 ? (sample){NAN, NAN} : slope(t);
}

static void a_last_trial_that_is_not_finite_leaves_the_one_before(void **state)
{
    (void)state;
    const line_search search = search_along(ramp, 1, 1, 1e-9);
    assert_near(line_search_best(&search).length, 1, 0);
}

#define SUM_OF(...) sum_of((const double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}))

static double sum_of(const double *terms, size_t bytes)
{
    u64 sum[EXACT_WORDS] = {0};
    for (size_t i = 0; i < bytes / sizeof *terms; i++) {
        exact_sum_add(sum, terms[i]);
    }
    return exact_sum_value(sum);
}

static void an_exact_sum_keeps_a_term_of_any_size_beside_any_other(void **state)
{
    (void)state;
    uint64_t random = 2;
    for (int i = 0; i < 20000; i++) {
        const double kept = bits_double(random_bits(&random));
        const double cancelled = bits_double(random_bits(&random));
        if (isfinite(kept) && isfinite(cancelled)) {
            assert_near(SUM_OF(cancelled, kept, -cancelled), kept, 0);
        }
    }
    assert_near(SUM_OF(DBL_MAX, DBL_MAX, DBL_TRUE_MIN, -DBL_MAX, -DBL_MAX), DBL_TRUE_MIN, 0);
    assert_near(SUM_OF(-DBL_MAX), -DBL_MAX, 0);
    assert_near(SUM_OF(1, -0x1.fffffffffffffp-1), 0x1p-53, 0);
}

static void an_exact_sum_overflows_as_a_double_would(void **state)
{
    (void)state;
    assert_true(SUM_OF(DBL_MAX, DBL_MAX) == INFINITY);
    assert_true(SUM_OF(1, INFINITY) == INFINITY);
    assert_true(SUM_OF(1, -INFINITY) == -INFINITY);
    assert_true(isnan(SUM_OF(INFINITY, -INFINITY)));
    assert_true(isnan(SUM_OF(1, NAN)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_ends_where_pytorch_does_in_as_many_trials),
        cmocka_unit_test(from_near_and_far_it_meets_the_strong_wolfe_conditions),
        cmocka_unit_test(a_value_that_is_not_finite_means_too_far),
        cmocka_unit_test(a_last_trial_that_is_not_finite_leaves_the_one_before),
        cmocka_unit_test(an_exact_sum_keeps_a_term_of_any_size_beside_any_other),
        cmocka_unit_test(an_exact_sum_overflows_as_a_double_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

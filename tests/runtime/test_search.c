// The tuner's decisions, on landscapes whose true times are known, and by a clock of the test's
// own.
#include "single/runtime/tuner/contest.h"
#include "support/checks.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_SHAPES = 128 };

typedef struct landscape {
    contest_rules rules;
    double seconds[MOST_SHAPES];
    instep_trial_outcome outcomes[MOST_SHAPES];
    double noise;         // A sample is out by up to this share.
    double drift;         // Each sample changes the pace of all later ones by this share.
    double build_seconds; // For each trial.
    uint64_t random;
    double clock;
    int samples;
    int admissions[MOST_SHAPES];
} landscape;

static int place_of(const landscape *land, int shape)
{
    return shape == DEFAULT_SHAPE ? land->rules.defaults_place : shape;
}

static instep_status admit(void *context, int shape, instep_trial_outcome *outcome)
{
    landscape *land = context;
    land->clock += land->build_seconds;
    land->admissions[place_of(land, shape)]++;
    *outcome = land->outcomes[place_of(land, shape)];
    set_error_message("the reason of shape %d", shape);
    return INSTEP_OK;
}

static instep_status sample(void *context, int shape, double *seconds)
{
    landscape *land = context;
    assert_int_equal(land->outcomes[place_of(land, shape)], INSTEP_TRIAL_TIMED);
    const double pace = pow(1 + land->drift, land->samples++);
    *seconds = land->seconds[place_of(land, shape)] * pace *
               (1 + land->noise * random_float(&land->random));
    land->clock += *seconds;
    return INSTEP_OK;
}

static double read_clock(void *context)
{
    return ((landscape *)context)->clock;
}

// Free its memory.
static contest hold_contest(landscape *land)
{
    contest held = {0};
    memset(land->admissions, 0, sizeof land->admissions);
    assert_ok(contest_run(&land->rules, &(referee){admit, sample, read_clock, land}, &held));
    for (int shape = 0; shape < MOST_SHAPES; shape++) {
        assert_in_range(land->admissions[shape], 0, 1);
    }
    return held;
}

static contest_result result_of(landscape *land)
{
    contest held = hold_contest(land);
    pile_free(&held.memory);
    return held.result;
}

// ---- Landscapes

static double between(landscape *land, double least, double most)
{
    return least + (most - least) * (1 + random_float(&land->random)) / 2;
}

static landscape flat_land(uint64_t seed)
{
    landscape land = {.rules = {{3, {6, 4, 4}}, .seed = seed, .seconds = 1e9}, .random = seed};
    for (int shape = 0; shape < MOST_SHAPES; shape++) {
        land.seconds[shape] = 1e-3;
    }
    return land;
}

// Each level has the same price, so there is one best shape, anywhere.
static landscape bowl(uint64_t seed)
{
    landscape land = flat_land(seed);
    for (int axis = 0; axis < 3; axis++) {
        const double best = between(&land, 0, land.rules.shapes.levels[axis] - 1);
        const double steepness = between(&land, 0.03, 0.2);
        for (int shape = 0; shape < grid_size(&land.rules.shapes); shape++) {
            const double apart = grid_level(&land.rules.shapes, shape, axis) - best;
            land.seconds[shape] *= 1 + steepness * apart * apart;
        }
    }
    return land;
}

// A GPU's: a group needs enough loads under way, but large groups leave units idle at the end.
// Registers spill at a cliff, the largest groups cannot launch, and each shape has its own bump.
static landscape ridge_with_cliffs(uint64_t seed)
{
    landscape land = flat_land(seed);
    const double enough = exp2(between(&land, 2, 6));
    const double too_much = enough * exp2(between(&land, 3, 6));
    const double registers = exp2(between(&land, 2, 5));
    const double best_width = between(&land, 0, 3);
    for (int shape = 0; shape < grid_size(&land.rules.shapes); shape++) {
        const double warps = exp2(grid_level(&land.rules.shapes, shape, 0));
        const double unroll = exp2(grid_level(&land.rules.shapes, shape, 1));
        const double width = exp2(grid_level(&land.rules.shapes, shape, 2));
        const double work = warps * unroll * width;
        land.seconds[shape] *=
            (1 + enough / work + work / too_much) * (unroll * width > registers ? 2.5 : 1) *
            (1 + 0.08 * fabs(log2(width) - best_width)) * between(&land, 1, 1.02);
        land.outcomes[shape] = warps * unroll > 64 ? INSTEP_TRIAL_NOT_LAUNCHED : INSTEP_TRIAL_TIMED;
    }
    return land;
}

static double best_seconds(const landscape *land)
{
    double best = INFINITY;
    for (int shape = 0; shape < grid_size(&land->rules.shapes); shape++) {
        best =
            land->outcomes[shape] == INSTEP_TRIAL_TIMED ? fmin(best, land->seconds[shape]) : best;
    }
    return best;
}

// ---- Searches

enum { LANDSCAPES = 25 };

// In how many landscapes of the kind the strategy comes within 3% of the best shape.
static int count_near_best(landscape (*make)(uint64_t), instep_search strategy, int trials)
{
    int near = 0;
    for (uint64_t seed = 1; seed <= LANDSCAPES; seed++) {
        landscape land = make(seed);
        land.noise = 0.005;
        land.rules.search = strategy;
        const contest_result result = result_of(&land);
        assert_int_equal(result.trial_count, trials);
        near += land.seconds[place_of(&land, result.choice)] <= 1.03 * best_seconds(&land);
    }
    return near;
}

static void guided_search_is_near_the_best_in_a_third_of_the_trials(void **state)
{
    (void)state;
    landscape (*const kinds[])(uint64_t) = {bowl, ridge_with_cliffs};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        assert_int_equal(count_near_best(kinds[i], INSTEP_SEARCH_EXHAUSTIVE, 96), LANDSCAPES);
        assert_int_equal(count_near_best(kinds[i], INSTEP_SEARCH_GUIDED, 32), LANDSCAPES);
        // So the landscapes are not too easy.
        assert_in_range(count_near_best(kinds[i], INSTEP_SEARCH_RANDOM, 32), 1, LANDSCAPES * 3 / 4);
    }
}

static bool same_shapes(const contest *a, const contest *b)
{
    bool are_same = a->result.trial_count == b->result.trial_count;
    for (int i = 0; are_same && i < a->result.trial_count; i++) {
        are_same = a->trials[i].shape == b->trials[i].shape;
    }
    return are_same;
}

static void a_seed_fixes_the_order_of_trials(void **state)
{
    (void)state;
    const instep_search strategies[] = {INSTEP_SEARCH_RANDOM, INSTEP_SEARCH_GUIDED};
    for (int i = 0; i < COUNT_OF(strategies); i++) {
        landscape land = bowl(1);
        land.rules.search = strategies[i];
        land.rules.most_trials = 12;
        contest first = hold_contest(&land);
        contest again = hold_contest(&land);
        land.rules.seed++;
        contest other = hold_contest(&land);
        assert_int_equal(first.result.trial_count, 12);
        assert_true(same_shapes(&first, &again));
        assert_false(same_shapes(&first, &other));
        pile_free(&first.memory);
        pile_free(&again.memory);
        pile_free(&other.memory);
    }
}

// ---- The default

// Where the default is the best by a hair, some other shape nearly always has the best trial.
static void noise_and_drift_do_not_unseat_the_default(void **state)
{
    (void)state;
    enum { CONTESTS = 300 };
    int unseated = 0;
    for (uint64_t seed = 1; seed <= CONTESTS; seed++) {
        landscape land = flat_land(seed);
        land.rules.search = INSTEP_SEARCH_RANDOM;
        land.seconds[0] *= 0.99;
        land.noise = seed % 2 ? 0.05 : 0;
        land.drift = seed % 2 ? 0 : -0.0001 * (double)seed;
        const contest_result result = result_of(&land);
        unseated += result.choice != DEFAULT_SHAPE;
        assert_true(result.seconds <= result.default_seconds);
    }
    assert_int_equal(unseated, 0);
}

static void a_clear_gain_is_taken_in_spite_of_noise(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        landscape land = flat_land(seed);
        land.rules.search = INSTEP_SEARCH_EXHAUSTIVE;
        land.seconds[41] *= 0.9;
        land.noise = 0.04;
        const contest_result result = result_of(&land);
        assert_int_equal(result.choice, 41);
        assert_near(result.seconds / result.default_seconds, 0.9, 0.05);
    }
}

static void rejected_shapes_are_reported_and_never_timed(void **state)
{
    (void)state;
    landscape land = flat_land(1);
    for (int shape = 1; shape < MOST_SHAPES; shape++) {
        land.seconds[shape] /= 10;
        land.outcomes[shape] = (instep_trial_outcome)(1 + shape % 3);
    }
    contest held = hold_contest(&land);
    assert_int_equal(held.result.choice, DEFAULT_SHAPE);
    assert_int_equal(held.result.trial_count, 32);
    for (const trial *each = held.trials + 1; each < held.trials + 32; each++) {
        char expected[64];
        snprintf(expected, sizeof expected, "the reason of shape %d", each->shape);
        assert_string_equal(each->reason, expected);
        assert_int_equal(each->outcome, land.outcomes[each->shape]);
    }
    pile_free(&held.memory);
}

static void the_budget_covers_the_final_too(void **state)
{
    (void)state;
    const double budgets[] = {0.1, 0.2, 0.5};
    for (int i = 0; i < COUNT_OF(budgets); i++) {
        landscape land = flat_land(1);
        land.rules.search = INSTEP_SEARCH_EXHAUSTIVE;
        land.rules.seconds = budgets[i];
        land.build_seconds = 0.01;
        const contest_result result = result_of(&land);
        assert_true(land.clock <= budgets[i] && land.clock > budgets[i] - 0.02);
        assert_true(result.budget_used_up == budgets[i]);
    }
    landscape land = bowl(1);
    land.rules.seconds = 1e-6;
    const contest_result result = result_of(&land);
    assert_int_equal(result.trial_count, 1);
    assert_int_equal(result.choice, DEFAULT_SHAPE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(guided_search_is_near_the_best_in_a_third_of_the_trials),
        cmocka_unit_test(a_seed_fixes_the_order_of_trials),
        cmocka_unit_test(noise_and_drift_do_not_unseat_the_default),
        cmocka_unit_test(a_clear_gain_is_taken_in_spite_of_noise),
        cmocka_unit_test(rejected_shapes_are_reported_and_never_timed),
        cmocka_unit_test(the_budget_covers_the_final_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

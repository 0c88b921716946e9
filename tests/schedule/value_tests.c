// What each piece gives, alone and with others.
#include "schedule/probe.h"
#include "schedule/suites.h"

#include <math.h>
#include <string.h>

// ---- Against PyTorch. pytorch_schedules.py has the same three.

enum { SAMPLES = 14 };
static const double set_value = 0.3;
static const double metrics[SAMPLES] = {5, 4, 4, 3.9999, 3.8, NAN, 4, 4.1, 4.6, 2, 2, 2.05, 3, 3};

static const struct {
    const char *text;
    int64_t stride;
    double samples[SAMPLES];
} cases[] = {
#include "schedule/pytorch_schedules.inc"
};

// The host evaluates a schedule as the CPU backend does, so every backend has the same bits.
static void the_device_gives_pytorchs_values_and_the_hosts_bits(void **state)
{
    instep_optimizer *optimizer = probe_empty(state);
    for (int c = 0; c < COUNT_OF(cases); c++) {
        probe_add(optimizer, set_value, cases[c].text);
    }
    assert_ok(instep_optimizer_commit(optimizer));
    for (int step = 0; step < SAMPLES; step++) {
        probe_report(optimizer, COUNT_OF(cases), -1);
        assert_ok(instep_optimizer_step(optimizer));
        for (int c = 0; c < COUNT_OF(cases); c++) {
            check_near(probe_weight(optimizer, c), as_probed(scheduled(optimizer, c, "lr", step)),
                       0, cases[c].text, __FILE__, __LINE__);
            // Where PyTorch is all but 0, it has lost digits that instep keeps.
            const double expected = cases[c].samples[step];
            check_near(scheduled(optimizer, c, "lr", step * cases[c].stride), expected,
                       1e-11 * expected + 1e-16, cases[c].text, __FILE__, __LINE__);
        }
        assert_ok(instep_optimizer_report_metric(optimizer, metrics[step]));
    }
    instep_optimizer_destroy(optimizer);
}

// ---- Against closed forms in the C library's functions, over a long run

static double half_cosine(double from, double to, double share)
{
    return to + (from - to) * (1 + cos(M_PI * share)) / 2;
}

static double restarts(double t)
{
    const double period = 1000 * exp2(floor(log2(t / 1000 + 1)));
    return half_cosine(2, 0.5, (t - (period - 1000)) / period);
}

static double triangle(double t)
{
    const double within = fmod(t, 4000);
    return fmin(within / 1000, (4000 - within) / 3000);
}

static double one_cycle(double t, double start, double turn, double finish)
{
    return t < 269999 ? half_cosine(start, turn, t / 269999)
                      : half_cosine(turn, finish, fmin(1, (t - 269999) / 630000));
}

static void long_runs_follow_the_closed_forms(void **state)
{
    instep_optimizer *optimizer = probe_empty(state);
    for (int64_t step = 0; step < 1000000; step += 997) {
        const double t = (double)step;
        const double share = fmin(t / 9e5, 1);
        const struct {
            const char *text;
            double value;
        } forms[] = {
            {"warmup(9e5)", 2 * share},
            {"constant(0.25, 5e5)", t < 5e5 ? 0.5 : 2},
            {"step(1e4, 0.9)", 2 * pow(0.9, floor(t / 1e4))},
            {"multi_step([3e5, 6e5])", 2 * pow(0.1, (t >= 3e5) + (t >= 6e5))},
            {"exponential(0.99999)", 2 * pow(0.99999, t)},
            {"linear(0.5, 3, 9e5)", 1 + 5 * share},
            {"polynomial(9e5, 0.7)", 2 * pow(1 - share, 0.7)},
            {"cosine(3e5, 0.1)", half_cosine(2, 0.1, t / 3e5)},
            {"cosine_restarts(1000, 2, 0.5)", restarts(t)},
            {"cyclic(1, 3, 1000, 3000)", 1 + 2 * triangle(t)},
            {"cyclic_momentum(1, 3, 1000, 3000, exp_range, 0.99999)",
             3 - 2 * triangle(t) * pow(0.99999, t)},
            {"one_cycle(9e5)", one_cycle(t, 0.08, 2, 8e-6)},
            {"one_cycle_momentum(9e5)", one_cycle(t, 0.95, 0.85, 0.95)},
            {"wsd(1e5, 2e5, 9e5, decay_type=1-sqrt)",
             2 * fmin(t / 1e5, 1 - sqrt(fmin(fmax(t - 7e5, 0) / 2e5, 1)))},
            {"layer_decay(0.75, num_layers=12, layer=3)", 2 * pow(0.75, 8)},
        };
        for (int f = 0; f < COUNT_OF(forms); f++) {
            if (step == 0) {
                probe_add(optimizer, 2, forms[f].text);
            }
            const bool has_power = strstr(forms[f].text, "0.99999");
            check_near(scheduled(optimizer, f, "lr", step), forms[f].value,
                       has_power ? 1e-11 : 1e-14, forms[f].text, __FILE__, __LINE__);
        }
    }
    instep_optimizer_destroy(optimizer);
}

// ---- Composition

static void each_piece_of_a_sequence_counts_from_its_own_start(void **state)
{
    (void)state;
    instep_optimizer *optimizer =
        probe_with(8, "warmup(0) then warmup(2) then exponential(0.5) for 3 then "
                      "(multi_step([1, 9], 0.25) for 2 then linear(2, 0.5, 2))");
    assert_rates(optimizer, 0, 4, /**/ 8, 4, 2, /**/ 8, 2, /**/ 16, 10, 4, 4);
    assert_same_number(scheduled(optimizer, 0, "lr", INT64_MAX), 4);
    instep_optimizer_destroy(optimizer);
}

static void for_holds_a_last_value_and_can_lengthen_a_piece(void **state)
{
    (void)state;
    const struct {
        const char *text;
        double rates[7];
    } held[] = {
        {"cosine(2)", {8, 4, 0, 4, 8, 4, 0}},
        {"cosine(2) for 2", {8, 4, 0, 0, 0, 0, 0}},
        {"multi_step([1, 4], 0.5) for 3", {8, 4, 4, 4, 4, 4, 4}},
        {"(constant(0.5, 2) then warmup(4)) for 3", {4, 4, 0, 2, 2, 2, 2}},
        {"(constant(0.5, 3) then warmup(4)) for 2", {4, 4, 4, 4, 4, 4, 4}},
        {"warmup(2) for 4 then constant(0.25, 2)", {0, 4, 8, 8, 2, 2, 8}},
        {"(exponential(0.5) for 1) for 3 then warmup(2)", {8, 4, 4, 0, 4, 8, 8}},
        {"one_cycle(3, 2/3, linear, div_factor=2, final_div_factor=4)", {4, 8, 1, 1, 1, 1, 1}},
        {"one_cycle(4, 1/4, linear, div_factor=2, final_div_factor=2)", {8, 6, 4, 2, 2, 2, 2}},
    };
    for (int h = 0; h < COUNT_OF(held); h++) {
        instep_optimizer *optimizer = probe_with(8, held[h].text);
        for (int step = 0; step < COUNT_OF(held[h].rates); step++) {
            check_near(probe_step(optimizer), as_probed(held[h].rates[step]), 1e-14, held[h].text,
                       __FILE__, __LINE__);
        }
        instep_optimizer_destroy(optimizer);
    }
}

static void a_product_lasts_as_its_longest_piece_in_any_order(void **state)
{
    (void)state;
    const char *const texts[] = {"(warmup(2) * cosine(4, eta_min=4)) then constant(0.25)",
                                 "(cosine(4, eta_min=4) * warmup(2)) then constant(0.25)"};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        instep_optimizer *optimizer = probe_with(8, texts[i]);
        assert_rates(optimizer, 0, (6 + sqrt(2)) / 2, 6, 6 - sqrt(2), 2);
        instep_optimizer_destroy(optimizer);
    }
}

static void layer_decay_takes_the_groups_for_layers(void **state)
{
    enum { LAYERS = 3 };
    instep_optimizer *optimizer = probe_empty(state);
    for (int layer = 0; layer < LAYERS; layer++) {
        probe_add(optimizer, 8, NULL);
    }
    assert_ok(instep_optimizer_set_schedule(
        optimizer, INSTEP_ALL, "lr",
        "(constant(0.5, 1) then linear(3, 1, 5)) * layer_decay(0.5, 3)"));
    assert_ok(instep_optimizer_commit(optimizer));
    const double rates[][LAYERS] = {{1, 2, 4}, {6, 12, 24}};
    for (int step = 0; step < COUNT_OF(rates); step++) {
        probe_report(optimizer, LAYERS, -1);
        assert_ok(instep_optimizer_step(optimizer));
        for (int layer = 0; layer < LAYERS; layer++) {
            assert_same_number(probe_weight(optimizer, layer), rates[step][layer]);
        }
    }
    instep_optimizer_destroy(optimizer);
}

static void a_plateau_hears_only_the_metrics_of_its_own_time(void **state)
{
    (void)state;
    instep_optimizer *optimizer =
        probe_with(8, "warmup(2) then plateau(patience=0, factor=0.5) for 2");
    const double rates[] = {0, 4, 8, 4, 2, 2};
    for (int step = 0; step < COUNT_OF(rates); step++) {
        assert_ok(instep_optimizer_report_metric(optimizer, step)); // Ever worse.
        assert_rates(optimizer, rates[step]);
    }
    assert_ok(instep_optimizer_set(optimizer, 0, "lr", 16));
    assert_rates(optimizer, 4);
    instep_optimizer_destroy(optimizer);
}

static void a_text_is_read_as_people_type_it(void **state)
{
    const char *const texts[] = {
        "warmup(1000) then one_cycle(4000, 0.25, linear, true)",
        " Warm-Up ( 1_000 )\n\tTHEN OneCycleLR(4e3, .25, 'Linear', True,) ",
        ("(WARMUP(num_warmup_steps=+1000.))then(onecycle(Three-Phase=1, pct_start = 1/4,"
         "anneal_strategy=\"linear\", totalSteps=400000E-2))"),
    };
    instep_optimizer *optimizer = probe_empty(state);
    for (int i = 0; i < COUNT_OF(texts); i++) {
        probe_add(optimizer, 25, texts[i]);
        assert_near(scheduled(optimizer, i, "lr", 500), 12.5, 1e-13);
        assert_near(scheduled(optimizer, i, "lr", 1333), 9, 1e-13);
        assert_near(scheduled(optimizer, i, "lr", 2998), 1, 1e-13);
    }
    probe_add(optimizer, 1, "constant");
    assert_same_number(scheduled(optimizer, COUNT_OF(texts), "lr", INSTEP_NEXT_STEP), 1);
    instep_optimizer_destroy(optimizer);
}

int run_schedule_value_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_device_gives_pytorchs_values_and_the_hosts_bits),
        cmocka_unit_test(long_runs_follow_the_closed_forms),
        cmocka_unit_test(each_piece_of_a_sequence_counts_from_its_own_start),
        cmocka_unit_test(for_holds_a_last_value_and_can_lengthen_a_piece),
        cmocka_unit_test(a_product_lasts_as_its_longest_piece_in_any_order),
        cmocka_unit_test(layer_decay_takes_the_groups_for_layers),
        cmocka_unit_test(a_plateau_hears_only_the_metrics_of_its_own_time),
        cmocka_unit_test(a_text_is_read_as_people_type_it),
    };
    return cmocka_run_group_tests_name("values", tests, NULL, NULL);
}

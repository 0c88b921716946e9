#include "schedule/probe.h"
#include "schedule/suites.h"
#include "support/webgpu.h"

#include <instep/closure.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define assert_text_refused(text, ...) assert_schedule_refused(0, "lr", text, __VA_ARGS__)
#define assert_schedule_refused(group, name, text, ...)                                            \
    assert_refused(instep_optimizer_set_schedule(optimizer, group, name, text), __VA_ARGS__)

static void a_bad_text_is_refused_with_its_place(void **state)
{
    (void)state;
    instep_optimizer *optimizer = probe_with(8, "exponential(0.5)");
    assert_text_refused("warmup(5) then cosin(9)", "group 0 (sgd)", "schedule of lr",
                        "character 16, \"cosin(9)\"", "cosine_restarts, cyclic");
    assert_text_refused("cosine(steps=9)", "character 8", "no argument \"steps\"",
                        "T_max, eta_min");
    assert_text_refused("warmup(1) * cosine()", "character 13", "T_max is missing");
    assert_text_refused("cosine(9, T_max=9)", "character 11", "T_max is given twice");
    assert_text_refused("cosine(eta_min=0, 9)", "character 19", "needs a name");
    assert_text_refused("cosine(9, 0, 1)", "character 14", "too many");
    assert_text_refused("cosine(9 0)", "character 10", "expected \",\" or \")\"");
    assert_text_refused("cosine(9", "at its end", "\")\"");
    assert_text_refused("(cosine(9)", "at its end", "\")\"");
    assert_text_refused("cosine(9))", "character 10", "the end");
    assert_text_refused("cosine(9) warmup(1)", "character 11", "\"then\"");
    assert_text_refused("cosine(9) then", "at its end", "warmup");
    assert_text_refused("cosine(9) for ever", "character 15", "a number");
    assert_text_refused("step(3) then cosine(9)", "character 9", "no end", "for 1000");
    assert_text_refused("warmup(3) then cosine(9) * step(2)", "character 26", "parentheses");
    assert_text_refused("cosine(9, 0.1) * cyclic(1, 2)", "character 16", "both sides");
    assert_rates(optimizer, 8, 4);
    instep_optimizer_destroy(optimizer);
}

static void a_bad_argument_is_refused_by_name(void **state)
{
    (void)state;
    instep_optimizer *optimizer = probe_with(8, NULL);
    assert_text_refused("cosine(0)", "character 8", "T_max cannot be 0");
    assert_text_refused("cosine(2.5)", "T_max cannot be 2.5", "whole");
    assert_text_refused("cosine(1e999)", "T_max cannot be inf");
    assert_text_refused("cosine(9, 0/0)", "eta_min cannot be");
    assert_text_refused("cosine(nan)", "a number");
    assert_text_refused("warmup(-1)", "num_warmup_steps cannot be -1");
    assert_text_refused("exponential(-0.5)", "gamma cannot be -0.5");
    assert_text_refused("multi_step(3)", "such as [30, 80]");
    assert_text_refused("multi_step([3, 4.5])", "character 16", "a milestone cannot be 4.5");
    assert_text_refused("plateau(factor=1)", "factor cannot be 1");
    assert_text_refused("plateau(mode=minimum)", "mode must be one of min, max");
    assert_text_refused("plateau(mode='min)", "mode must be");
    assert_text_refused("one_cycle(9, pct_start=30)", "pct_start cannot be 30");
    assert_text_refused("one_cycle(9, three_phase=2)", "three_phase must be one of false, true");
    assert_text_refused("wsd(1, 2)", "num_training_steps or num_stable_steps");
    assert_text_refused("wsd(1, 2, 9, 6)", "not both");
    assert_text_refused("wsd(4, 6, 9)", "num_training_steps is 9", "take 10");
    assert_text_refused("layer_decay(0.5, 3, 3)", "layer is 3", "num_layers");
    assert_schedule_refused(INSTEP_ALL, "divisor", "layer_decay(0.5, 3)", "needs `layer`");
    assert_text_refused("callback(mine)", "no callback \"mine\"", "added none");
    assert_ok(instep_optimizer_add_schedule_callback(optimizer, "yours", factor_at, NULL));
    assert_text_refused("callback(mine)", "added yours");
    instep_optimizer_destroy(optimizer);
}

// A new text, for free(): `middle` many times, between the other two.
static char *long_text(const char *start, const char *middle, int times, const char *end)
{
    char *text = host_array((int64_t)(strlen(start) + times * strlen(middle) + strlen(end) + 1), 1);
    char *next = stpcpy(text, start);
    for (int i = 0; i < times; i++) {
        next = stpcpy(next, middle);
    }
    stpcpy(next, end);
    return text;
}

static void a_text_has_limits(void **state)
{
    (void)state;
    instep_optimizer *optimizer = probe_with(8, NULL);
    const struct {
        char *text;
        const char *words;
    } cases[] = {
        {long_text("", "(", 100000, ""), "16 deep"},
        {long_text("multi_step([", "1,", 257, "])"), "256 milestones"},
        {long_text("", "warmup(1) then ", 1024, "linear(0.5, 1, 5)"), "1024 phases"},
        {long_text("constant(0.", "1", 64, ")"), "fewer digits"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_text_refused(cases[i].text, cases[i].words);
        free(cases[i].text);
    }
    instep_optimizer_destroy(optimizer);
}

static void bad_calls_are_refused(void **state)
{
    (void)state;
    instep_optimizer *optimizer = probe_with(8, NULL);
    double value = 0;
    assert_refused(instep_optimizer_set_schedule(NULL, 0, "lr", "linear(0.5, 1, 5)"), "null");
    assert_schedule_refused(0, NULL, "linear(0.5, 1, 5)", "`name` is null");
    assert_schedule_refused(1, "lr", "linear(0.5, 1, 5)", "no group 1");
    assert_schedule_refused(0, "rate", "linear(0.5, 1, 5)", "\"rate\"", "lr, momentum");
    assert_refused(instep_optimizer_get_scheduled(optimizer, INSTEP_ALL, "lr", 0, &value), "group");
    assert_refused(instep_optimizer_get_scheduled(optimizer, 0, "lr", -2, &value), "no step -2");
    assert_refused(instep_optimizer_get_scheduled(optimizer, 0, "lr", 0, NULL), "`value` is null");
    assert_refused(instep_optimizer_add_schedule_callback(optimizer, "a b", factor_at, NULL),
                   "a b");
    assert_refused(instep_optimizer_add_schedule_callback(optimizer, "", factor_at, NULL),
                   "letters");
    assert_refused(instep_optimizer_add_schedule_callback(optimizer, "a", NULL, NULL), "null");
    assert_ok(instep_optimizer_report_metric(optimizer, 1));
    probe_report(optimizer, 1, -1);
    assert_fails(instep_optimizer_report_metric(optimizer, 1), INSTEP_ERROR_ORDER, "metric");
    instep_optimizer_destroy(optimizer);
}

static instep_status set_a_schedule(instep_optimizer *optimizer, void *context, double *loss)
{
    *loss = 1;
    return instep_optimizer_set_schedule(optimizer, 0, "lr", context);
}

static void a_closure_cannot_set_a_schedule(void **state)
{
    (void)state;
    instep_optimizer *optimizer = probe_with(8, "constant(0.5)");
    assert_fails(
        instep_optimizer_step_with_closure(optimizer, set_a_schedule, "linear(0.5, 1, 5)", NULL),
        INSTEP_ERROR_ORDER, "cannot set a schedule");
    assert_rates(optimizer, 4);
    instep_optimizer_destroy(optimizer);
}

static void only_real_numbers_have_schedules(void **state)
{
    if (rule_is_refused("muon")) {
        return;
    }
    instep_optimizer *optimizer = optimizer_with(options_of(state), "muon", NULL);
    const char *const cases[][2] = {
        {"ns_a", "only be set"},
        {"ns_b", "only be set"},
        {"ns_c", "only be set"},
        {"nesterov", "flag"},
        {"skip_nonfinite", "flag"},
        {"lookahead_steps", "whole"},
        {"max_skips", "only be set"},
        {"init_scale", "only be set"},
        {"growth_interval", "only be set"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(
            instep_optimizer_set_schedule(optimizer, INSTEP_ALL, cases[i][0], "linear(0.5, 1, 5)"),
            INSTEP_ERROR_UNSUPPORTED, cases[i][0], cases[i][1]);
    }
    instep_optimizer_destroy(optimizer);
}

static void a_schedule_cannot_leave_the_range(void **state)
{
    instep_optimizer *optimizer = adam_optimizer(options_of(state));
    add_and_commit(optimizer, zeros("weights", 1, INSTEP_FP32));
    assert_ok(instep_optimizer_set(optimizer, 0, "beta1", 0.5));
    assert_schedule_refused(0, "beta1", "linear(1, 2, 1e9)", "group 0 (adam)", "beta1 cannot be 1");
    assert_schedule_refused(0, "beta1", "warmup(5) then constant(2, 1) then linear(0.5, 1, 5)",
                            "beta1");
    assert_schedule_refused(0, "beta1", "cyclic_momentum(0.9, 1)", "beta1 cannot be 1");
    assert_schedule_refused(0, "beta1", "linear(1, 1.5, 5) * multi_step([70], 1.5)", "be 1.125");
    assert_text_refused("cosine(10, eta_min=-0.001)", "lr cannot be -0.001");
    assert_text_refused("cosine_restarts(10, 2, -0.001)", "lr cannot be -0.001");
    assert_text_refused("exponential(1.0001)", "without limit", "for 1000");
    assert_schedule_refused(0, "weight_decay", "step(10, 2)", "without limit"); // Of a 0.
    assert_schedule_refused(INSTEP_ALL, "max_grad_norm", "linear(0.5, 1, 5)", "is infinite");
    assert_schedule_refused(INSTEP_ALL, "divisor", "warmup(10)", "divisor cannot be 0");
    assert_schedule_refused(INSTEP_ALL, "divisor", "exponential(0.99)", "divisor cannot be 0");
    assert_schedule_refused(INSTEP_ALL, "divisor", "plateau(eps=0)", "divisor cannot be 0");
    assert_schedule_refused(INSTEP_ALL, "backoff_factor", "warmup(3)",
                            "backoff_factor cannot be 0");

    // These stop short.
    assert_ok(instep_optimizer_set_schedule(optimizer, 0, "lr", "exponential(1.1) for 100"));
    assert_ok(instep_optimizer_set_schedule(optimizer, INSTEP_ALL, "divisor", "plateau"));
    assert_ok(instep_optimizer_set_schedule(optimizer, INSTEP_ALL, "divisor",
                                            "cosine(10) then linear(0.5, 1, 5)"));
    assert_ok(instep_optimizer_set_schedule(optimizer, 0, "beta1",
                                            "constant(0.5, 10) * constant(3, 10)"));
    assert_ok(instep_optimizer_set_schedule(optimizer, 0, "beta1", "linear(1, 2, 10) for 9"));

    assert_refused(instep_optimizer_set(optimizer, 0, "beta1", 0.6), "schedule of beta1", "1.14");
    assert_same_number(scheduled(optimizer, 0, "beta1", 0), 0.5);
    instep_optimizer_destroy(optimizer);
}

static void before_the_commit_the_order_is_free(void **state)
{
    instep_optimizer *optimizer = adam_optimizer(options_of(state));
    add(optimizer, zeros("weights", 1, INSTEP_FP32));
    assert_ok(
        instep_optimizer_set_schedule(optimizer, INSTEP_ALL, "max_grad_norm", "linear(0.5, 1, 5)"));
    assert_ok(instep_optimizer_set_schedule(optimizer, 0, "beta1", "linear(1, 1.5, 5)"));
    assert_refused(instep_optimizer_commit(optimizer), "max_grad_norm is infinite");
    assert_ok(instep_optimizer_set(optimizer, INSTEP_ALL, "max_grad_norm", 1));
    assert_refused(instep_optimizer_commit(optimizer), "beta1 cannot be 1.35");
    assert_ok(instep_optimizer_set(optimizer, 0, "beta1", 0.6));
    assert_ok(instep_optimizer_commit(optimizer));
    assert_refused(instep_optimizer_set(optimizer, INSTEP_ALL, "max_grad_norm", INFINITY),
                   "schedule of max_grad_norm");
    instep_optimizer_destroy(optimizer);
}

static void a_schedule_cannot_break_the_rule_or_need_more_state(void **state)
{
    (void)state;
    instep_optimizer *optimizer = probe_with(1, NULL);
    assert_schedule_refused(0, "momentum", "one_cycle_momentum(9)", "momentum from 0.85 to 0.95",
                            "momentum_buffer", "commit");
    assert_schedule_refused(0, "ema_decay", "cyclic(0, 0.9)", "average");
    assert_schedule_refused(0, "sam_rho", "cyclic(0, 0.1)", "set sam_rho above 0");
    assert_ok(instep_optimizer_set(optimizer, 0, "momentum", 0.9));
    assert_ok(instep_optimizer_set_schedule(optimizer, 0, "momentum", "warmup(9)"));
    assert_ok(instep_optimizer_commit(optimizer));

    assert_refused(instep_optimizer_set(optimizer, 0, "nesterov", 1), "momentum from 0 to 0.9",
                   "nesterov");
    assert_ok(instep_optimizer_set_schedule(optimizer, 0, "momentum", "linear(0.5, 1, 5)"));
    assert_ok(instep_optimizer_set(optimizer, 0, "nesterov", 1));
    assert_schedule_refused(0, "dampening", "cyclic(0, 0.1)", "dampening from 0 to 0.1",
                            "nesterov");
    instep_optimizer_destroy(optimizer);
}

static void all_groups_change_or_none(void **state)
{
    instep_optimizer *optimizer = probe_empty(state);
    probe_add(optimizer, 1, "constant(0.5)");
    probe_add(optimizer, 1e38, NULL);
    assert_ok(instep_optimizer_commit(optimizer));
    assert_schedule_refused(INSTEP_ALL, "lr", "constant(100)", "group 1", "lr cannot be 1e+40");
    assert_schedule_refused(INSTEP_ALL, "lr", "layer_decay(0.5, 1)", "group 1", "group's number");
    probe_report(optimizer, 2, -1);
    assert_ok(instep_optimizer_step(optimizer));
    assert_same_number(probe_weight(optimizer, 0), 0.5);
    assert_same_number(scheduled(optimizer, 0, "lr", 0), 0.5);
    instep_optimizer_destroy(optimizer);
}

int run_schedule_refusal_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_text_is_refused_with_its_place),
        cmocka_unit_test(a_bad_argument_is_refused_by_name),
        cmocka_unit_test(a_text_has_limits),
        cmocka_unit_test(bad_calls_are_refused),
        cmocka_unit_test(a_closure_cannot_set_a_schedule),
        cmocka_unit_test(only_real_numbers_have_schedules),
        cmocka_unit_test(a_schedule_cannot_leave_the_range),
        cmocka_unit_test(before_the_commit_the_order_is_free),
        cmocka_unit_test(a_schedule_cannot_break_the_rule_or_need_more_state),
        cmocka_unit_test(all_groups_change_or_none),
    };
    return cmocka_run_group_tests_name("refusals", tests, NULL, NULL);
}

#include "schedule/probe.h"
#include "schedule/suites.h"

#include <math.h>

// It shows what it was given.
static double digits(void *context, int32_t group, int64_t step)
{
    return *(const double *)context + 10 * group + (double)step;
}

static void a_callback_gets_its_group_and_its_own_count_of_applied_steps(void **state)
{
    instep_optimizer *optimizer = probe_empty(state);
    assert_ok(instep_optimizer_add_schedule_callback(optimizer, "digits", digits, &(double){100}));
    probe_add(optimizer, 1, "callback(digits) for 2");
    probe_add(optimizer, 2, "warmup(1) then callback(name='Digits') for 2 then constant(3)");
    assert_ok(instep_optimizer_commit(optimizer));
    const double rates[][2] = {{100, 0}, {101, 220}, {102, 222}, {102, 6}};
    for (int step = 0; step < COUNT_OF(rates); step++) {
        probe_report(optimizer, 2, NAN);
        assert_ok(instep_optimizer_step(optimizer));
        // One rank's look at another step must not change anything.
        if (test_rank == 0) {
            assert_same_number(scheduled(optimizer, 1, "lr", 2), 222);
        }
        probe_report(optimizer, 2, -1);
        assert_ok(instep_optimizer_step(optimizer));
        assert_same_number(probe_weight(optimizer, 0), rates[step][0]);
        assert_same_number(probe_weight(optimizer, 1), rates[step][1]);
    }
    assert_ok(instep_optimizer_set_schedule(optimizer, INSTEP_ALL, "divisor", "callback(digits)"));
    assert_same_number(scheduled(optimizer, INSTEP_ALL, "divisor", INSTEP_NEXT_STEP), 94);
    assert_ok(instep_optimizer_add_schedule_callback(optimizer, "digits", digits, &(double){200}));
    assert_same_number(scheduled(optimizer, INSTEP_ALL, "divisor", INSTEP_NEXT_STEP), 194);
    instep_optimizer_destroy(optimizer);
}

static void a_bad_factor_refuses_the_step_and_keeps_its_gradients(void **state)
{
    double factor = 1;
    instep_optimizer *optimizer = probe_empty(state);
    assert_ok(instep_optimizer_add_schedule_callback(optimizer, "mine", factor_at, &factor));
    probe_add(optimizer, 8, "callback(mine)");
    assert_ok(instep_optimizer_commit(optimizer));
    assert_rates(optimizer, 8);

    probe_report(optimizer, 1, -1);
    factor = NAN;
    assert_refused(instep_optimizer_step(optimizer), "after 1 step", "group 0", "lr", "\"mine\"",
                   "nan");
    factor = -1;
    assert_refused(instep_optimizer_step(optimizer), "callback", "lr cannot be -8");
    assert_int_equal(statistics_of(optimizer).steps, 1);
    factor = 0.5;
    assert_ok(instep_optimizer_step(optimizer));
    assert_same_number(probe_weight(optimizer, 0), 4);
    instep_optimizer_destroy(optimizer);
}

static void a_factor_cannot_break_what_the_rule_requires(void **state)
{
    instep_optimizer *optimizer =
        optimizer_with(options_of(state), "sgd", SETTINGS({"momentum", 0.9}, {"nesterov", 1}));
    assert_ok(instep_optimizer_add_schedule_callback(optimizer, "none", factor_at, &(double){0}));
    assert_ok(instep_optimizer_set_schedule(optimizer, 0, "momentum", "callback(none)"));
    add_and_commit(optimizer, zeros("weights", 1, INSTEP_FP32));
    report_uniform(optimizer, 0, 1);
    assert_refused(instep_optimizer_step(optimizer), "momentum at 0", "nesterov");
    assert_ok(instep_optimizer_set_schedule(optimizer, 0, "momentum", NULL));
    assert_ok(instep_optimizer_step(optimizer));
    assert_weights(optimizer, 0, -0.0019);
    instep_optimizer_destroy(optimizer);
}

int run_schedule_callback_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_callback_gets_its_group_and_its_own_count_of_applied_steps),
        BELOW_STAGE_3(a_bad_factor_refuses_the_step_and_keeps_its_gradients),
        cmocka_unit_test(a_factor_cannot_break_what_the_rule_requires),
    };
    return cmocka_run_group_tests_name("callbacks", tests, NULL, NULL);
}

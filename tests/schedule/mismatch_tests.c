// The last rank's schedules, metrics or callbacks differ. All must hear of it, and none may
// diverge.
#include "schedule/probe.h"
#include "schedule/suites.h"

#include <math.h>

static bool is_last_rank(void)
{
    return test_rank == test_ranks - 1;
}

static void a_commit_names_the_schedule_that_differs(void **state)
{
    const char *const others[][2] = {{"cosine(8)", "\"cosine(8)\""}, {NULL, "no further schedule"}};
    for (int i = 0; i < COUNT_OF(others); i++) {
        instep_optimizer *optimizer = probe_empty(state);
        probe_add(optimizer, 1, is_last_rank() ? others[i][0] : "cosine(9)");
        assert_all_fail(instep_optimizer_commit(optimizer), INSTEP_ERROR_MISMATCH, others[i][1],
                        "\"cosine(9)\" for lr in group 0");
        instep_optimizer_destroy(optimizer);
    }
}

// The next step is left out, and the error comes with a later one.
static void assert_left_out(instep_optimizer *optimizer)
{
    for (int step = 0; step < INSTEP_STEPS_IN_FLIGHT; step++) {
        assert_same_number(probe_step(optimizer), 0);
    }
    probe_report(optimizer, 1, -1);
    assert_all_fail(instep_optimizer_step(optimizer), INSTEP_ERROR_MISMATCH, "left out");
}

static void a_schedule_that_one_rank_sets_stops_the_steps(void **state)
{
    (void)state;
    instep_optimizer *optimizer = probe_with(1, NULL);
    assert_rates(optimizer, 1);
    if (is_last_rank()) {
        assert_ok(instep_optimizer_set_schedule(optimizer, 0, "lr", "step(1000)"));
    }
    assert_left_out(optimizer);
    instep_optimizer_destroy(optimizer);
}

static void callbacks_that_disagree_stop_the_steps(void **state)
{
    (void)state;
    double factor = 1;
    instep_optimizer *optimizer = probe_with(1, NULL);
    assert_ok(instep_optimizer_add_schedule_callback(optimizer, "mine", factor_at, &factor));
    assert_ok(instep_optimizer_set_schedule(optimizer, 0, "lr", "callback(mine)"));
    assert_rates(optimizer, 1);
    factor = is_last_rank() ? nextafter(1, 2) : 1;
    assert_left_out(optimizer);
    instep_optimizer_destroy(optimizer);
}

static void metrics_that_differ_are_refused(void **state)
{
    (void)state;
    instep_optimizer *optimizer = probe_with(1, "plateau(patience=0)");
    assert_ok(instep_optimizer_report_metric(optimizer, is_last_rank() ? -0.0 : 0.0));
    assert_all_fail(instep_optimizer_report_metric(optimizer, is_last_rank() ? 2.5 : 2),
                    INSTEP_ERROR_MISMATCH, "metric is 2.5", "rank 0's is 2");
    assert_rates(optimizer, 1);
    assert_ok(instep_optimizer_report_metric(optimizer, is_last_rank() ? -NAN : NAN));
    assert_rates(optimizer, 0.1);
    instep_optimizer_destroy(optimizer);
}

static void a_plateau_that_one_rank_starts_anew_is_noticed(void **state)
{
    (void)state;
    instep_optimizer *optimizer = probe_with(1, "plateau");
    assert_ok(instep_optimizer_report_metric(optimizer, 1));
    if (is_last_rank()) {
        assert_ok(instep_optimizer_set_schedule(optimizer, 0, "lr", "plateau"));
    }
    assert_left_out(optimizer);
    assert_all_fail(instep_optimizer_commit(optimizer), INSTEP_ERROR_MISMATCH, "after metrics");
    instep_optimizer_destroy(optimizer);
}

int run_schedule_mismatch_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_commit_names_the_schedule_that_differs),
        cmocka_unit_test(a_schedule_that_one_rank_sets_stops_the_steps),
        cmocka_unit_test(callbacks_that_disagree_stop_the_steps),
        cmocka_unit_test(metrics_that_differ_are_refused),
        cmocka_unit_test(a_plateau_that_one_rank_starts_anew_is_noticed),
    };
    return cmocka_run_group_tests_name("mismatches", tests, NULL, NULL);
}

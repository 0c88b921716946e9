// Values that are not finite, and what L-BFGS refuses.
#include "lbfgs/model.h"
#include "lbfgs/suites.h"

#include <math.h>

static int bad_losses;

static instep_status count_bad_losses(model *trained, int micro_batch, int tensor)
{
    (void)micro_batch;
    (void)tensor;
    double gradient[MOST_WEIGHTS];
    bad_losses += !isfinite(problem_evaluate(&barrier, trained->weights, 0, 1, gradient));
    return INSTEP_OK;
}

static void it_backs_away_from_where_the_loss_is_not_finite(void **state)
{
    (void)state;
    for (int strong_wolfe = 0; strong_wolfe < 2; strong_wolfe++) {
        model *trained = model_create((model_options){
            .posed = &barrier,
            .settings = SETTINGS({"strong_wolfe", strong_wolfe}, {"max_iter", 200})});
        trained->hook = count_bad_losses;
        bad_losses = 0;
        assert_solves(trained, 1, 1e-3);
        assert_true(bad_losses > 0);
        model_destroy(trained);
    }
}

static struct {
    int64_t from_evaluation;
    bool is_in_loss;
    double value;
} spoiled;

static instep_status spoil_on_rank_0(model *trained, int micro_batch, int tensor)
{
    (void)micro_batch;
    (void)tensor;
    if (test_rank == 0 && trained->evaluations >= spoiled.from_evaluation) {
        *(spoiled.is_in_loss ? &trained->loss : &trained->gradient[MOST_WEIGHTS - 1]) =
            spoiled.value;
    }
    return INSTEP_OK;
}

static model *spoiled_model(const setting *settings, int64_t from_evaluation, int kind)
{
    model *trained = model_create((model_options){.posed = &least_squares, .settings = settings});
    trained->hook = spoil_on_rank_0;
    spoiled.from_evaluation = from_evaluation;
    spoiled.is_in_loss = kind % 2 == 0;
    spoiled.value = kind < 2 ? NAN : -INFINITY;
    return trained;
}

static void assert_unmoved(const model *trained)
{
    for (int i = 0; i < MOST_WEIGHTS; i++) {
        assert_near(trained->weights[i], least_squares.start(i), 0);
    }
}

static void assert_recovers_and_destroy(model *trained)
{
    assert_unmoved(trained);
    trained->hook = NULL;
    const double before = model_step(trained);
    assert_true(problem_evaluate(&least_squares, trained->weights, 0, 1, trained->gradient) <
                before);
    model_destroy(trained);
}

static void with_no_finite_trial_the_weights_keep_their_bits(void **state)
{
    (void)state;
    for (int kind = 0; kind < 4; kind++) {
        model *trained = spoiled_model(SETTINGS({"max_iter", 2}, {"max_eval", 3}, {"lr", 0.1},
                                                {"strong_wolfe", kind % 3 == 0}),
                                       2, kind);
        model_step(trained);
        assert_int_equal(statistics_of(trained->optimizer).skipped_steps, 0);
        assert_recovers_and_destroy(trained);
    }
}

static void a_first_evaluation_that_is_not_finite_skips_the_step(void **state)
{
    (void)state;
    for (int kind = 0; kind < 4; kind++) {
        const int skips = kind % 3 != 0;
        model *trained =
            spoiled_model(SETTINGS({"max_iter", 2}, {"skip_nonfinite", skips}), 1, kind);
        assert_int_equal(isfinite(model_step(trained)) != 0, !spoiled.is_in_loss);
        assert_int_equal(trained->evaluations, 1);
        assert_int_equal(statistics_of(trained->optimizer).skipped_steps, skips);
        assert_recovers_and_destroy(trained);
    }
}

static void endless_skips_become_an_error(void **state)
{
    (void)state;
    model *trained = spoiled_model(SETTINGS({"max_skips", 1}), 1, 0);
    for (int step = 0; step < INSTEP_STEPS_IN_FLIGHT; step++) {
        model_step(trained);
    }
    assert_all_fail(model_try_step(trained, NULL), INSTEP_ERROR_NOT_FINITE, "max_skips");
    model_destroy(trained);
}

static void a_weight_never_overflows(void **state)
{
    (void)state;
    model *trained =
        model_create((model_options){.posed = &least_squares,
                                     .settings = SETTINGS({"max_iter", 1}, {"lr", 1e30}),
                                     .dtypes = {INSTEP_FP32, INSTEP_FP32}});
    model_step(trained);
    model_step(trained);
    assert_int_equal(statistics_of(trained->optimizer).steps, 2);
    for (int i = 0; i < MOST_WEIGHTS; i++) {
        assert_true(isfinite(trained->weights[i]));
    }
    model_destroy(trained);
}

static void ranks_with_different_options_leave_the_step_out(void **state)
{
    (void)state;
    model *trained = model_create((model_options){.posed = &least_squares});
    assert_ok(instep_optimizer_set(trained->optimizer, 0, "max_iter", 1 + test_rank));
    model_step(trained);
    assert_int_equal(trained->evaluations, 1);
    assert_int_equal(statistics_of(trained->optimizer).mismatched_steps, test_ranks > 1);
    model_destroy(trained);
}

// ---- Refusals

static void narrow_weights_and_state_are_refused(void **state)
{
    instep_optimizer *optimizer = optimizer_with(options_of(state), "lbfgs", NULL);
    instep_parameter narrow = zeros("narrow", 4, INSTEP_BF16);
    assert_fails(instep_optimizer_add_parameter(optimizer, &narrow, NULL), INSTEP_ERROR_UNSUPPORTED,
                 "\"narrow\"", "bf16", "lbfgs");
    narrow.dtype = INSTEP_FP32;
    narrow.state_format = INSTEP_STATE_8_BIT;
    assert_fails(instep_optimizer_add_parameter(optimizer, &narrow, NULL), INSTEP_ERROR_UNSUPPORTED,
                 "\"narrow\"", "state", "lbfgs");
    instep_optimizer_destroy(optimizer);
}

static void only_frozen_weights_may_be_in_other_groups(void **state)
{
    static const char *const rules[] = {"adam", "lbfgs"};
    for (int i = 0; i < COUNT_OF(rules); i++) {
        instep_optimizer *optimizer = optimizer_with(options_of(state), "lbfgs", NULL);
        add(optimizer, zeros("own", 4, INSTEP_FP32));
        instep_parameter other = zeros("still", 4, INSTEP_FP32);
        assert_ok(instep_optimizer_add_group(optimizer, rules[i], &other.group));
        other.frozen = 1;
        add_and_commit(optimizer, other);
        other.name = "moving";
        other.frozen = 0;
        add(optimizer, other);
        assert_all_fail(instep_optimizer_commit(optimizer), INSTEP_ERROR_UNSUPPORTED, "\"moving\"",
                        "lbfgs");
        instep_optimizer_destroy(optimizer);
    }
}

static void what_changes_the_gradient_is_refused_at_the_commit_or_the_step(void **state)
{
    (void)state;
    static const char *const names[] = {"max_grad_norm", "max_grad_value", "loss_scaling"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        model *trained = model_create((model_options){.posed = &rosenbrock});
        if (test_rank == test_ranks - 1) {
            assert_ok(instep_optimizer_set(trained->optimizer, INSTEP_ALL, names[i], 1));
        }
        assert_all_fail(model_try_step(trained, NULL), INSTEP_ERROR_UNSUPPORTED, names[i], "lbfgs");
        assert_int_equal(trained->evaluations, 0);
        assert_ok(instep_optimizer_set(trained->optimizer, INSTEP_ALL, names[i], 1));
        assert_all_fail(instep_optimizer_commit(trained->optimizer), INSTEP_ERROR_UNSUPPORTED,
                        names[i], "lbfgs");
        model_destroy(trained);
    }
}

static void a_plain_step_and_bad_options_are_refused(void **state)
{
    instep_optimizer *optimizer = optimizer_with(options_of(state), "lbfgs", NULL);
    add_and_commit(optimizer, zeros("weights", 4, INSTEP_FP32));
    assert_fails(instep_optimizer_step(optimizer), INSTEP_ERROR_UNSUPPORTED, "lbfgs",
                 "instep_optimizer_step_with_closure");
    const setting bad[] = {{"history_size", 0}, {"history_size", 5000}, {"max_iter", 1.5},
                           {"lr", -1},          {"strong_wolfe", 2},    {"tolerance_grad", NAN}};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        assert_refused(instep_optimizer_set(optimizer, 0, bad[i].name, bad[i].value), bad[i].name);
    }
    instep_optimizer_destroy(optimizer);
}

int run_trouble_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_backs_away_from_where_the_loss_is_not_finite),
        cmocka_unit_test(with_no_finite_trial_the_weights_keep_their_bits),
        cmocka_unit_test(a_first_evaluation_that_is_not_finite_skips_the_step),
        cmocka_unit_test(endless_skips_become_an_error),
        cmocka_unit_test(a_weight_never_overflows),
        cmocka_unit_test(ranks_with_different_options_leave_the_step_out),
        cmocka_unit_test(narrow_weights_and_state_are_refused),
        cmocka_unit_test(only_frozen_weights_may_be_in_other_groups),
        cmocka_unit_test(what_changes_the_gradient_is_refused_at_the_commit_or_the_step),
        cmocka_unit_test(a_plain_step_and_bad_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

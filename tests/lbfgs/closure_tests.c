// The call with a closure: with other rules, and when the closure fails.
#include "lbfgs/model.h"
#include "lbfgs/reference.h"
#include "lbfgs/suites.h"

#include <math.h>
#include <stdlib.h>

// Three micro-batches, and a bucket for nearly every tensor: many places to fail between. Four
// ranks are two groups. Stage 0 is reproducible, as that too reduces each micro-batch at once.
static model *split_model(void **state, const char *rule, const setting *settings)
{
    instep_optimizer_options layout = options_of(state);
    layout.micro_batches = 3;
    layout.bucket_bytes = 1024;
    layout.shard_ranks = ranks_can_form_groups() ? 2 : 0;
    layout.reproducible = layout.stage == INSTEP_STAGE_0;
    return model_create((model_options){
        .posed = &least_squares, .rule = rule, .settings = settings, .layout = layout});
}

static void step_by_hand(model *trained, bool perturbs)
{
    double loss = 0;
    assert_ok(model_closure(trained->optimizer, trained, &loss));
    if (perturbs) {
        assert_ok(instep_optimizer_perturb(trained->optimizer));
        assert_ok(model_closure(trained->optimizer, trained, &loss));
    }
    assert_ok(instep_optimizer_step(trained->optimizer));
    model_read(trained);
}

static void it_serves_other_rules_and_sam(void **state)
{
    const setting *settings = SETTINGS({"lr", 0.05}, {"sam_rho", 0.5});
    model *by_closure = split_model(state, "sgd", settings);
    model *by_hand = split_model(state, "sgd", settings);
    for (int step = 0; step < 2; step++) {
        const double expected =
            problem_evaluate(&least_squares, by_hand->weights, 0, 1, by_hand->gradient);
        assert_near(model_step(by_closure), expected, 1e-12 * expected);
        step_by_hand(by_hand, step == 0);
        assert_int_equal(by_closure->evaluations, by_hand->evaluations);
        assert_all_near(by_closure->weights, by_hand->weights, MOST_WEIGHTS, 0);
        assert_ok(instep_optimizer_set(by_closure->optimizer, 0, "sam_rho", 0));
    }
    model_destroy(by_closure);
    model_destroy(by_hand);
}

// ---- Failing

static struct {
    int64_t evaluation;
    int micro_batch;
    int tensor;
} fault;

static instep_status fail_on_last_rank(model *trained, int micro_batch, int tensor)
{
    const bool is_due = test_rank == test_ranks - 1 && trained->evaluations == fault.evaluation &&
                        micro_batch == fault.micro_batch && tensor == fault.tensor;
    return is_due ? INSTEP_ERROR_FILE : INSTEP_OK;
}

// In the step's evaluation number `call`, from 1.
static void fail_a_step(model *trained, int call, int micro_batch, int tensor)
{
    trained->hook = fail_on_last_rank;
    fault.evaluation = trained->evaluations + call;
    fault.micro_batch = micro_batch;
    fault.tensor = tensor;
    assert_all_fail(model_try_step(trained, NULL), INSTEP_ERROR_FILE, "the closure failed");
    assert_int_equal(trained->evaluations, fault.evaluation);
}

static void a_first_call_that_fails_anywhere_on_one_rank_changes_nothing(void **state)
{
    const setting *settings = SETTINGS({"max_iter", 2});
    model *trained = split_model(state, NULL, settings);
    plain_lbfgs *plain = plain_create(&least_squares, settings);
    fail_a_step(trained, 1, 0, TENSORS - 1);
    fail_a_step(trained, 1, 1, 2);
    fail_a_step(trained, 1, 2, 0);
    assert_int_equal(statistics_of(trained->optimizer).steps, 0);
    model_step(trained);
    plain_step(plain);
    assert_all_near(trained->weights, plain->weights.at, MOST_WEIGHTS, 1e-10);
    free(plain);
    model_destroy(trained);
}

static void a_failure_in_the_line_search_ends_at_the_last_accepted_point(void **state)
{
    const setting *settings = SETTINGS({"max_iter", 2}, {"max_eval", 20}, {"strong_wolfe", 1});
    model *trained = split_model(state, NULL, settings);
    plain_lbfgs *plain = plain_create(&least_squares, settings);
    plain_step(plain);
    assert_ok(instep_optimizer_set(trained->optimizer, 0, "max_iter", 5));
    fail_a_step(trained, (int)plain->evaluations + 1, 1, 2);
    assert_all_near(trained->weights, plain->weights.at, MOST_WEIGHTS, 1e-10);
    assert_int_equal(statistics_of(trained->optimizer).steps, 1);

    assert_ok(instep_optimizer_set(trained->optimizer, 0, "max_iter", 2));
    model_step(trained);
    plain_step(plain);
    assert_all_near(trained->weights, plain->weights.at, MOST_WEIGHTS, 1e-10);
    free(plain);
    model_destroy(trained);
}

static void a_failure_while_perturbed_puts_the_weights_back(void **state)
{
    model *trained = split_model(state, "sgd", SETTINGS({"lr", 0.05}, {"sam_rho", 0.5}));
    fail_a_step(trained, 2, 0, 2);
    for (int i = 0; i < MOST_WEIGHTS; i++) {
        assert_near(trained->weights[i], least_squares.start(i), 0);
    }
    model_step(trained);
    assert_int_equal(statistics_of(trained->optimizer).steps, 1);
    model_destroy(trained);
}

// Rank 0 has two micro-batches, and the others one. Each has a loss and a gradient of its rank + 1.
static instep_status uneven(instep_optimizer *optimizer, void *context, double *loss)
{
    (void)context;
    for (int left = test_rank == 0 ? 2 : 1; left > 0; left--) {
        report_uniform(optimizer, 0, (float)test_rank + 1);
        *loss += test_rank + 1;
        assert_ok(left > 1 ? instep_optimizer_accumulate(optimizer) : INSTEP_OK);
    }
    return INSTEP_OK;
}

static void ranks_may_differ_in_micro_batches_below_stage_2(void **state)
{
    instep_optimizer_options options = options_of(state);
    options.micro_batches = 2;
    instep_optimizer *optimizer = sgd_optimizer(options);
    add_and_commit(optimizer, zeros("weights", 5, INSTEP_FP32));
    double loss = 0;
    const instep_status status = instep_optimizer_step_with_closure(optimizer, uneven, NULL, &loss);
    if (options.stage >= INSTEP_STAGE_2 && test_ranks > 1) {
        assert_all_fail(status, INSTEP_ERROR_MISMATCH, "rank 1", "fewer micro-batches");
        step_with(optimizer, 1);
        assert_weights(optimizer, 0, -1);
    } else {
        assert_ok(status);
        const double mean = test_ranks / 2.0 + 1.0 / (test_ranks + 1);
        assert_near(loss, mean, 1e-15);
        assert_weights(optimizer, 0, -mean);
    }
    instep_optimizer_destroy(optimizer);
}

static instep_status meddle(instep_optimizer *optimizer, void *context, double *loss)
{
    assert_fails(instep_optimizer_step(optimizer), INSTEP_ERROR_ORDER, "closure");
    assert_fails(instep_optimizer_perturb(optimizer), INSTEP_ERROR_ORDER, "closure");
    assert_fails(instep_optimizer_step_with_closure(optimizer, meddle, context, loss),
                 INSTEP_ERROR_ORDER, "closure");
    assert_fails(instep_optimizer_commit(optimizer), INSTEP_ERROR_ORDER, "commit");
    return instep_optimizer_gradient_ready(optimizer, 7, NULL);
}

static void calls_out_of_place_are_refused(void **state)
{
    instep_optimizer *optimizer = sgd_optimizer(options_of(state));
    assert_refused(instep_optimizer_step_with_closure(NULL, meddle, NULL, NULL), "null");
    assert_all_fail(instep_optimizer_step_with_closure(optimizer, meddle, NULL, NULL),
                    INSTEP_ERROR_ORDER, "commit");
    add_and_commit(optimizer, zeros("weights", 5, INSTEP_FP32));
    assert_all_fail(
        instep_optimizer_step_with_closure(optimizer, test_rank == 0 ? NULL : meddle, NULL, NULL),
        INSTEP_ERROR_ARGUMENT, "the closure is null");
    assert_all_fail(instep_optimizer_step_with_closure(optimizer, meddle, NULL, NULL),
                    INSTEP_ERROR_ARGUMENT, "the closure failed", "no parameter 7");
    report_uniform(optimizer, 0, 1);
    assert_all_fail(instep_optimizer_step_with_closure(optimizer, meddle, NULL, NULL),
                    INSTEP_ERROR_ORDER, "taking gradients");
    assert_ok(instep_optimizer_step(optimizer));
    assert_weights(optimizer, 0, -1);
    instep_optimizer_destroy(optimizer);
}

// ---- Settings

// Of one fp64 weight: 1e16 times its fourth power.
static instep_status steep_quartic(instep_optimizer *optimizer, void *context, double *loss)
{
    (void)context;
    double *weight = read_doubles(test_device, INSTEP_FP64, weights_of(optimizer, 0).memory);
    const double slope = 4e16 * pow(*weight, 3);
    *loss = 1e16 * pow(*weight, 4);
    free(weight);
    instep_tensor view;
    assert_ok(instep_optimizer_view_gradient(optimizer, 0, &view));
    write_doubles(test_device, &slope, INSTEP_FP64, view.memory);
    return instep_optimizer_gradient_ready(optimizer, 0, NULL);
}

static instep_optimizer *on_the_quartic(void **state, const char *rule, const setting *settings)
{
    instep_optimizer *optimizer = optimizer_with(options_of(state), rule, settings);
    instep_parameter weight = zeros("weight", 1, INSTEP_FP64);
    weight.initial = &(const double){1e-4};
    add_and_commit(optimizer, weight);
    return optimizer;
}

static void the_search_goes_finer_than_tolerance_change(void **state)
{
    instep_optimizer *optimizer =
        on_the_quartic(state, "lbfgs", SETTINGS({"strong_wolfe", 1}, {"tolerance_change", 1e-3}));
    assert_ok(instep_optimizer_step_with_closure(optimizer, steep_quartic, NULL, NULL));
    assert_weights(optimizer, 0, -1.9366372767e-5); // From PyTorch.
    instep_optimizer_destroy(optimizer);
}

static instep_status turn_clipping_on(instep_optimizer *optimizer, void *context, double *loss)
{
    assert_ok(instep_optimizer_set(optimizer, INSTEP_ALL, "max_grad_norm", 1));
    return steep_quartic(optimizer, context, loss);
}

static void a_closure_cannot_slip_in_clipping(void **state)
{
    instep_optimizer *optimizer = on_the_quartic(state, "lbfgs", NULL);
    assert_all_fail(instep_optimizer_step_with_closure(optimizer, turn_clipping_on, NULL, NULL),
                    INSTEP_ERROR_UNSUPPORTED, "max_grad_norm");
    assert_weights(optimizer, 0, 1e-4);
    instep_optimizer_destroy(optimizer);
}

static void sam_on_some_ranks_only_is_a_mismatch_like_any_other(void **state)
{
    instep_optimizer *optimizer = on_the_quartic(state, "sgd", SETTINGS({"sam_rho", 1e-5}));
    assert_ok(instep_optimizer_set(optimizer, 0, "sam_rho", test_rank == 0 ? 1e-5 : 0));
    assert_ok(instep_optimizer_step_with_closure(optimizer, steep_quartic, NULL, NULL));
    assert_int_equal(statistics_of(optimizer).steps, test_ranks == 1);
    instep_optimizer_destroy(optimizer);
}

int run_closure_tests(void)
{
    const struct CMUnitTest tests[] = {
        AT_STAGE(it_serves_other_rules_and_sam, 2),
        AT_STAGE(it_serves_other_rules_and_sam, 3),
        AT_EVERY_STAGE(a_first_call_that_fails_anywhere_on_one_rank_changes_nothing),
        AT_STAGE(a_failure_in_the_line_search_ends_at_the_last_accepted_point, 1),
        AT_STAGE(a_failure_in_the_line_search_ends_at_the_last_accepted_point, 3),
        AT_STAGE(a_failure_while_perturbed_puts_the_weights_back, 2),
        AT_STAGE(a_failure_while_perturbed_puts_the_weights_back, 3),
        AT_STAGE(ranks_may_differ_in_micro_batches_below_stage_2, 1),
        AT_STAGE(ranks_may_differ_in_micro_batches_below_stage_2, 2),
        cmocka_unit_test(calls_out_of_place_are_refused),
        cmocka_unit_test(the_search_goes_finer_than_tolerance_change),
        cmocka_unit_test(a_closure_cannot_slip_in_clipping),
        cmocka_unit_test(sam_on_some_ranks_only_is_a_mismatch_like_any_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// Which tensor a skipped step is put down to.
#include "health/suites.h"
#include "sparse/rows.h"
#include "support/webgpu.h"

#include <math.h>
#include <stdlib.h>

enum { BLOCK = 1024, TENSORS = 4, NONE = -1 };

static const char *const names[TENSORS] = {"embedding", "bias", "\"quoted\"/名", "head"};
// Several shards have a part of the long ones.
static const int64_t counts[TENSORS] = {5 * BLOCK + 1, 3, BLOCK, 4 * BLOCK + 7};

static instep_optimizer *with_tensors(instep_optimizer *optimizer)
{
    for (int t = 0; t < TENSORS; t++) {
        add(optimizer, ones(names[t], counts[t], INSTEP_FP32));
    }
    assert_ok(instep_optimizer_commit(optimizer));
    return optimizer;
}

// Each flaw is on one rank only. The later tensor's comes first within its tensor.
static void report_flaws(instep_optimizer *optimizer, int earlier, int later)
{
    for (int t = TENSORS - 1; t >= 0; t--) {
        float *gradient = repeated(1, counts[t]);
        if (t == earlier && test_rank == test_ranks - 1) {
            gradient[counts[t] - 1] = -INFINITY;
        }
        if (t == later && test_rank == 0) {
            gradient[0] = NAN;
        }
        report(optimizer, t, gradient);
        free(gradient);
    }
}

static void step_with_flaws(instep_optimizer *optimizer, int earlier, int later)
{
    report_flaws(optimizer, earlier, later);
    assert_ok(instep_optimizer_step(optimizer));
}

static void assert_last_skip(instep_optimizer *optimizer, int64_t step, int parameter,
                             const char *name)
{
    instep_skip skip = {.size = sizeof skip};
    assert_ok(instep_optimizer_get_last_skip(optimizer, &skip));
    assert_int_equal(skip.step, step);
    assert_int_equal(skip.parameter, parameter);
    assert_string_equal(skip.name ? skip.name : "null", name ? name : "null");
}

// From first to last, so that a mark that stayed would be named again.
static void check_every_tensor(instep_optimizer_options options)
{
    instep_optimizer *optimizer = with_tensors(sgd_optimizer(options));
    step_with_flaws(optimizer, NONE, NONE);
    assert_last_skip(optimizer, 0, NONE, NULL);
    for (int t = 0; t < TENSORS; t++) {
        step_with_flaws(optimizer, t, t + 1);
        assert_last_skip(optimizer, 2 + t, t, names[t]);
    }
    step_with_flaws(optimizer, NONE, 1);
    step_with_flaws(optimizer, NONE, NONE);
    assert_last_skip(optimizer, 2 + TENSORS, 1, names[1]);
    for (int t = 0; t < TENSORS; t++) {
        assert_weights(optimizer, t, -1);
    }
    instep_optimizer_destroy(optimizer);
}

static void the_first_flawed_tensor_is_named(void **state)
{
    instep_optimizer_options options = options_of(state);
    check_every_tensor(options);
    if (ranks_can_form_groups()) {
        options.shard_ranks = 2;
        check_every_tensor(options);
    }
}

static void finding_it_takes_no_launch(void **state)
{
    instep_optimizer *optimizer = with_tensors(sgd_optimizer(options_of(state)));
    int64_t launches[3];
    for (int step = 0; step < COUNT_OF(launches); step++) {
        const int64_t before = test_device_statistics().launches;
        step_with_flaws(optimizer, step == 2 ? 0 : NONE, NONE);
        assert_last_skip(optimizer, step == 2 ? 3 : 0, step == 2 ? 0 : NONE,
                         step == 2 ? names[0] : NULL);
        launches[step] = test_device_statistics().launches - before;
    }
    assert_int_equal(launches[2], launches[1]);
    instep_optimizer_destroy(optimizer);
}

static void the_error_for_too_many_skips_names_it(void **state)
{
    instep_optimizer *optimizer =
        with_tensors(optimizer_with(options_of(state), "sgd", SETTINGS({"max_skips", 2})));
    step_with_flaws(optimizer, 0, NONE);
    step_with_flaws(optimizer, 2, 3);
    for (int late = 1; late < INSTEP_STEPS_IN_FLIGHT; late++) {
        step_with_flaws(optimizer, 1, NONE);
    }
    assert_all_fail(instep_optimizer_step(optimizer), INSTEP_ERROR_NOT_FINITE, "up to step 2,",
                    names[2]);
    instep_optimizer_destroy(optimizer);
}

// A square that overflows fp32 is not a flaw, and neither a probe nor an unchecked step is a skip.
static void only_skipped_steps_leave_a_trace(void **state)
{
    instep_optimizer *optimizer = with_tensors(wrapped_sgd(options_of(state), NULL));
    report_flaws(optimizer, 0, NONE);
    assert_ok(instep_optimizer_perturb(optimizer));
    assert_last_skip(optimizer, 0, NONE, NULL);
    report_uniform(optimizer, 2, NAN);
    report_uniform(optimizer, 1, 1e30F);
    assert_ok(instep_optimizer_step(optimizer));
    assert_last_skip(optimizer, 1, 2, names[2]);

    assert_ok(instep_optimizer_set(optimizer, INSTEP_ALL, "skip_nonfinite", 0));
    assert_ok(instep_optimizer_set(optimizer, INSTEP_ALL, "max_grad_norm", 1));
    step_with_flaws(optimizer, 0, NONE);
    add_and_commit(optimizer, ones("late", 1, INSTEP_FP32));
    assert_last_skip(optimizer, 1, 2, names[2]);
    instep_optimizer_destroy(optimizer);
}

static void a_sparse_gradient_is_named_too(void **state)
{
    if (rule_is_refused("sparse_adam")) {
        return;
    }
    instep_optimizer *optimizer = sparse_optimizer(options_of(state));
    for (int t = 0; t < 3; t++) {
        add(optimizer, table_of(names[t], 900, 5, 2));
    }
    assert_ok(instep_optimizer_commit(optimizer));
    for (int flawed = 1; flawed < 3; flawed++) {
        for (int t = 2; t >= 0; t--) {
            REPORT_ROWS(optimizer, t, t >= flawed && test_rank == 0 ? NAN : 1, 899, 4);
        }
        assert_ok(instep_optimizer_step(optimizer));
        assert_last_skip(optimizer, flawed, flawed, names[flawed]);
    }
    instep_optimizer_destroy(optimizer);
}

static instep_status give_no_number(instep_optimizer *optimizer, void *context, double *loss)
{
    (void)context;
    report_flaws(optimizer, NONE, NONE);
    *loss = NAN;
    return INSTEP_OK;
}

static void a_flawed_loss_names_no_tensor(void **state)
{
    instep_optimizer *optimizer =
        with_tensors(optimizer_with(options_of(state), "lbfgs", SETTINGS({"max_skips", 1})));
    for (int step = 1; step <= INSTEP_STEPS_IN_FLIGHT; step++) {
        assert_ok(instep_optimizer_step_with_closure(optimizer, give_no_number, NULL, NULL));
        assert_last_skip(optimizer, step, NONE, NULL);
    }
    assert_fails(instep_optimizer_step_with_closure(optimizer, give_no_number, NULL, NULL),
                 INSTEP_ERROR_NOT_FINITE, "only the closure's loss");
    instep_optimizer_destroy(optimizer);
}

static void bad_requests_are_refused(void **state)
{
    instep_optimizer *optimizer = sgd_optimizer(options_of(state));
    instep_skip skip = {0};
    assert_refused(instep_optimizer_get_last_skip(NULL, &skip), "null");
    assert_out_of_order(instep_optimizer_get_last_skip(optimizer, &skip), "commit");
    assert_refused(instep_optimizer_get_last_skip(with_tensors(optimizer), &skip), "size");
    assert_refused(instep_optimizer_get_last_skip(optimizer, NULL), "null");
    instep_optimizer_destroy(optimizer);
}

int run_skip_tests(void)
{
    const struct CMUnitTest tests[] = {
        AT_EVERY_STAGE(the_first_flawed_tensor_is_named),
        cmocka_unit_test(finding_it_takes_no_launch),
        cmocka_unit_test(the_error_for_too_many_skips_names_it),
        AT_STAGE(a_sparse_gradient_is_named_too, 0),
        AT_STAGE(a_sparse_gradient_is_named_too, 1),
        cmocka_unit_test(bad_requests_are_refused),
    };
    // These need many kernels, and add nothing that depends on the backend.
    const struct CMUnitTest on_the_cpu[] = {
        cmocka_unit_test(only_skipped_steps_leave_a_trace),
        cmocka_unit_test(a_flawed_loss_names_no_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (kernels_come_cheap() ? cmocka_run_group_tests(on_the_cpu, NULL, NULL) : 0);
}

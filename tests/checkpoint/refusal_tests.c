// Calls at the wrong time, and with bad arguments.
#include "checkpoint/job.h"
#include "checkpoint/suites.h"

#include <limits.h>

static instep_optimizer *saved_in(const char *folder, instep_optimizer_options options)
{
    instep_optimizer *optimizer = wrapped_sgd(options, NULL);
    add_and_commit(optimizer, ones("weight", 5000, INSTEP_FP32));
    step_with(optimizer, 0.25F);
    assert_ok(instep_optimizer_save(optimizer, folder, NULL));
    return optimizer;
}

static void assert_wrong_time(instep_optimizer *optimizer, const char *folder, const char *words)
{
    assert_all_fail(instep_optimizer_save(optimizer, folder, NULL), INSTEP_ERROR_ORDER, words);
    assert_all_fail(instep_optimizer_load(optimizer, folder, NULL, NULL), INSTEP_ERROR_ORDER,
                    words);
    assert_all_fail(instep_optimizer_import(optimizer, file_at(folder, 1, FIRST_SHARD),
                                            LOAD_OPTIONS(.allows_changes = 1), NULL),
                    INSTEP_ERROR_ORDER, words);
    assert_string_equal(steps_in(folder), "1");
}

static void all_parameters_must_be_committed(void **state)
{
    const char *folder = fresh_path();
    instep_optimizer *optimizer = saved_in(folder, options_of(state));
    add(optimizer, ones("late", 5, INSTEP_FP32));
    assert_wrong_time(optimizer, folder, "commit");
    instep_optimizer_destroy(optimizer);

    optimizer = sgd_optimizer(options_of(state));
    add(optimizer, ones("weight", 5000, INSTEP_FP32));
    assert_wrong_time(optimizer, folder, "commit");
    instep_optimizer_destroy(optimizer);
}

// Only one rank is in the midst of it.
static void a_step_that_has_begun_must_end_first(void **state)
{
    const char *folder = fresh_path();
    instep_optimizer_options options = options_of(state);
    options.micro_batches = 2;
    instep_optimizer *optimizer = saved_in(folder, options);
    const bool is_last = test_rank == test_ranks - 1;
    if (is_last) {
        report_uniform(optimizer, 0, 0.25F);
    }
    assert_wrong_time(optimizer, folder, "step");
    if (!is_last) {
        report_uniform(optimizer, 0, 0.25F);
    }
    assert_ok(instep_optimizer_accumulate(optimizer));
    assert_wrong_time(optimizer, folder, "step");
    step_with(optimizer, 0.25F);
    assert_weights(optimizer, 0, 0.5);
    instep_optimizer_destroy(optimizer);
}

static void weights_that_are_put_aside_must_come_back_first(void **state)
{
    const char *folder = fresh_path();
    instep_optimizer *optimizer = saved_in(folder, options_of(state));
    assert_ok(instep_optimizer_swap_in_average(optimizer));
    assert_wrong_time(optimizer, folder, "average");
    assert_ok(instep_optimizer_swap_out_average(optimizer));
    report_uniform(optimizer, 0, 1);
    assert_ok(instep_optimizer_perturb(optimizer));
    assert_wrong_time(optimizer, folder, "step");
    step_with(optimizer, 0.25F);
    assert_weights(optimizer, 0, 0.5);
    instep_optimizer_destroy(optimizer);
}

static instep_status try_within(instep_optimizer *optimizer, void *folder, double *loss)
{
    *loss = 1;
    assert_wrong_time(optimizer, folder, "");
    report_uniform(optimizer, 0, 0.25F);
    return INSTEP_OK;
}

static void a_closure_can_neither_save_nor_load(void **state)
{
    const char *folder = fresh_path();
    instep_optimizer *optimizer = saved_in(folder, options_of(state));
    assert_ok(instep_optimizer_step_with_closure(optimizer, try_within, (void *)folder, NULL));
    assert_weights(optimizer, 0, 0.5);
    instep_optimizer_destroy(optimizer);
}

#define assert_not_saved(folder, options, status, ...)                                             \
    assert_all_fail(instep_optimizer_save(optimizer, folder, options), status, __VA_ARGS__)

static void bad_options_of_a_save_are_named(void **state)
{
    const instep_status bad = INSTEP_ERROR_ARGUMENT;
    const char *folder = fresh_path();
    instep_optimizer *optimizer = saved_in(folder, options_of(state));
    assert_not_saved(folder, &(instep_save_options){0}, bad, "size");
    assert_not_saved(folder, SAVE_OPTIONS(.keep = -2), bad, "keep", "-2");
    assert_not_saved(folder, SAVE_OPTIONS(.blob_bytes = 4), bad, "blob");
    assert_not_saved(folder, SAVE_OPTIONS(.blob = "", .blob_bytes = -1), bad, "blob", "-1");
    assert_not_saved(folder, SAVE_OPTIONS(.blob = "", .blob_bytes = INSTEP_MAX_BLOB_BYTES + 1), bad,
                     "blob");
    assert_not_saved(NULL, NULL, bad, "null");
    assert_not_saved("", NULL, bad, "empty");
    assert_not_saved(text_of("%s/%0*d", folder, PATH_MAX, 0), NULL, bad, "a path may have");
    const char *file = file_at(folder, 1, MANIFEST);
    assert_not_saved(file, NULL, INSTEP_ERROR_FILE, file);
    // A load of that path would never see what was saved within it.
    assert_not_saved(checkpoint_at(folder, 1), NULL, bad, checkpoint_at(folder, 1));
    assert_refused(instep_optimizer_save(NULL, folder, NULL), "null");
    assert_refused(instep_optimizer_finish_save(NULL), "null");
    assert_ok(instep_optimizer_finish_save(optimizer));
    assert_string_equal(steps_in(folder), "1");
    instep_optimizer_destroy(optimizer);
}

#define assert_not_loaded(path, options, result, status, ...)                                      \
    assert_all_fail(instep_optimizer_load(optimizer, path, options, result), status, __VA_ARGS__)

static void bad_options_of_a_load_are_named(void **state)
{
    const instep_status bad = INSTEP_ERROR_ARGUMENT;
    const char *folder = fresh_path();
    instep_optimizer *optimizer = saved_in(folder, options_of(state));
    step_with(optimizer, 0.25F);
    assert_not_loaded(folder, &(instep_load_options){0}, NULL, bad, "size");
    assert_not_loaded(folder, NULL, &(instep_load_result){0}, bad, "size");
    assert_not_loaded(NULL, NULL, NULL, bad, "null");
    assert_not_loaded("", NULL, NULL, bad, "empty");
    const char *file = file_at(folder, 1, FIRST_SHARD);
    assert_not_loaded(file, NULL, NULL, INSTEP_ERROR_FILE, file);
    assert_refused(instep_optimizer_load(NULL, folder, NULL, NULL), "null");
    assert_weights(optimizer, 0, 0.5);
    instep_optimizer_destroy(optimizer);
}

// Or they would wait for each other in different places.
static void ranks_that_differ_come_to_one_outcome(void **state)
{
    const char *folder = fresh_path();
    instep_optimizer *optimizer = saved_in(folder, options_of(state));
    step_with(optimizer, 0.25F);
    const bool is_last = test_rank == test_ranks - 1;
    assert_not_loaded(is_last ? NULL : folder, NULL, NULL, INSTEP_ERROR_ARGUMENT, "null");
    assert_not_saved(is_last ? NULL : folder, NULL, INSTEP_ERROR_ARGUMENT, "null");
    assert_weights(optimizer, 0, 0.5);
    assert_ok(instep_optimizer_save(optimizer, folder, SAVE_OPTIONS(.asynchronous = test_rank)));
    assert_string_equal(steps_in(folder), "1 2");
    step_with(optimizer, 0.25F);
    load(optimizer, folder, LOAD_OPTIONS(.weights_only = test_rank));
    assert_int_equal(statistics_of(optimizer).steps, 2);
    instep_optimizer_destroy(optimizer);
}

// One would commit again, while the others wait for it elsewhere.
static void kept_hyperparameters_that_differ_are_named(void **state)
{
    if (test_ranks == 1) {
        skip();
    }
    const char *folder = fresh_path();
    instep_optimizer *optimizer = saved_in(folder, options_of(state));
    assert_ok(instep_optimizer_set(optimizer, 0, "momentum", test_rank == 1 ? 0.5 : 0));
    assert_not_loaded(folder, LOAD_OPTIONS(.keeps_hyperparameters = 1), NULL, INSTEP_ERROR_MISMATCH,
                      "momentum");
    instep_optimizer_destroy(optimizer);
}

int run_refusal_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_parameters_must_be_committed),
        AT_STAGE(a_step_that_has_begun_must_end_first, 1),
        AT_STAGE(weights_that_are_put_aside_must_come_back_first, 1),
        AT_STAGE(weights_that_are_put_aside_must_come_back_first, 3),
        cmocka_unit_test(a_closure_can_neither_save_nor_load),
        cmocka_unit_test(bad_options_of_a_save_are_named),
        cmocka_unit_test(bad_options_of_a_load_are_named),
        cmocka_unit_test(ranks_that_differ_come_to_one_outcome),
        cmocka_unit_test(kept_hyperparameters_that_differ_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

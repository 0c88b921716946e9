// Loading into a model that is not the one that was saved, and the options that allow it.
#include "checkpoint/job.h"
#include "checkpoint/suites.h"

#include <stdlib.h>

#define assert_misfit(run, options, ...)                                                           \
    assert_refusal_changes_nothing(run,                                                            \
                                   instep_optimizer_load((run)->optimizer, folder, options, NULL), \
                                   INSTEP_ERROR_MISMATCH, __VA_ARGS__)

// Of plain_model() after three steps.
static const char *folder;
static const char *saved;

static int save_plain_model(void **state)
{
    (void)state;
    folder = fresh_path();
    job *run = job_after(plain_model(), 3);
    job_save(run, folder);
    saved = record_of(run);
    job_end(run);
    return 0;
}

static void assert_same_for(const char *part, const char *got, const char *expected)
{
    assert_same_lines(lines_with(got, part), lines_with(expected, part));
}

static void assert_counts(instep_load_result result, int loaded, int missing, int unused)
{
    assert_int_equal(result.loaded, loaded);
    assert_int_equal(result.missing, missing);
    assert_int_equal(result.unused, unused);
}

// "first" and "third" are unchanged. `kept` may be null.
static void check_partial_load(job *run, const char *kept, int missing, int unused)
{
    const char *before = record_of(run);
    assert_counts(job_load(run, folder, LOAD_OPTIONS(.allows_changes = 1)), 2, missing, unused);
    const char *after = record_of(run);
    assert_same_for("first: ", after, saved);
    assert_same_for("third: ", after, saved);
    assert_same_for("group 0: ", after, saved);
    if (kept) {
        assert_same_for(kept, after, before);
    }
    // Adam's tensors do not depend on each other.
    job_train(run, 2);
    assert_same_for("third: ", record_of(run), unbroken_record(plain_model(), 5));
    job_end(run);
}

static void a_renamed_tensor_is_named_both_ways(void **state)
{
    model net = plain_model();
    net.tensors[1].name = "renamed";
    job *run = job_start(test_world, net, (layout){options_of(state), .is_stranger = true});
    job_train(run, 1);
    assert_misfit(run, NULL, "\"renamed\"", "\"second\"", "allows_changes");
    check_partial_load(run, "renamed: ", 1, 1);
}

static void another_shape_is_refused_even_with_as_many_elements(void **state)
{
    (void)state;
    model net = plain_model();
    net.tensors[1] = (model_tensor){"second", 0, 2, {31, 100}, {INSTEP_FP32}};
    job *run = stranger_after(net, 1);
    assert_misfit(run, NULL, "\"second\"", "31", "100", "3100");
    assert_misfit(run, LOAD_OPTIONS(.weights_only = 1), "\"second\"");
    check_partial_load(run, "second: ", 1, 1);
}

static void a_tensor_that_the_model_has_lost_is_named(void **state)
{
    (void)state;
    model net = plain_model();
    net.tensors[1] = net.tensors[2];
    net.tensors[2] = (model_tensor){0};
    job *run = stranger_after(net, 1);
    assert_misfit(run, NULL, "\"second\"");
    check_partial_load(run, NULL, 0, 1);
}

static void many_differences_still_make_one_message(void **state)
{
    (void)state;
    model net = plain_model();
    for (int t = 3; t < 70; t++) {
        net.tensors[t] = (model_tensor){text_of("new %d %0900d", t, 0), 0, 1, {1}};
    }
    job *run = stranger_after(net, 0);
    assert_misfit(run, NULL, "\"new 3 ", "allows_changes");
    assert_counts(job_load(run, folder, LOAD_OPTIONS(.allows_changes = 1)), 3, 67, 0);
    job_end(run);
}

static void after_a_change_of_rule_only_the_weights_are_taken(void **state)
{
    (void)state;
    model net = plain_model();
    net.groups[0].rule = "lion";
    job *run = stranger_after(net, 0);
    assert_misfit(run, NULL, "\"first\"", "adam", "lion");
    const char *before = record_of(run);
    assert_counts(job_load(run, folder, LOAD_OPTIONS(.allows_changes = 1)), 3, 0, 0);
    const char *after = record_of(run);
    assert_same_for(": master", after, saved);
    assert_same_for(": exp_avg ", after, before);
    assert_same_for(": steps", after, before);
    assert_same_for("group 0: ", after, before);
    job_end(run);
}

static void freezing_can_be_allowed_alone(void **state)
{
    (void)state;
    model net = plain_model();
    net.tensors[0].frozen = true;
    job *run = stranger_after(net, 0);
    assert_misfit(run, NULL, "\"first\"", "frozen");
    assert_counts(job_load(run, folder, LOAD_OPTIONS(.allows_freezing = 1)), 3, 0, 0);
    assert_same_for("third: ", record_of(run), saved);
    job_end(run);
    net.groups[0].rule = "lion";
    run = stranger_after(net, 0);
    assert_misfit(run, LOAD_OPTIONS(.allows_freezing = 1), "lion");
    job_end(run);
}

// "third" is bf16 with an exact master.
static void after_a_change_of_format_only_the_weights_are_taken(void **state)
{
    (void)state;
    static const number_formats changes[] = {
        {INSTEP_FP32}, {INSTEP_FP64}, {INSTEP_BF16, .state = INSTEP_STATE_8_BIT}};
    for (int i = 0; i < COUNT_OF(changes); i++) {
        model net = plain_model();
        net.tensors[2].held = changes[i];
        job *run = stranger_after(net, 0);
        assert_misfit(run, NULL, "\"third\"");
        const char *before = record_of(run);
        assert_counts(job_load(run, folder, LOAD_OPTIONS(.allows_changes = 1)), 3, 0, 0);
        const char *after = record_of(run);
        assert_same_for("first: ", after, saved);
        assert_same_for("third: master", after, saved);
        assert_same_for("third: exp_avg", after, before);
        assert_same_for("third: steps", after, before);
        job_train(run, 1);
        assert_int_equal(statistics_of(run->optimizer).skipped_steps, 0);
        job_end(run);
    }
}

static void a_tensor_that_is_now_frozen_is_named(void **state)
{
    (void)state;
    model net = plain_model();
    net.tensors[1].frozen = true;
    job *run = stranger_after(net, 1);
    assert_misfit(run, NULL, "\"second\"", "frozen");
    job_load(run, folder, LOAD_OPTIONS(.allows_changes = 1));
    assert_same_for(": weights", record_of(run), saved);
    job_end(run);
}

// One parameter cannot take two saved tensors.
static void tensors_that_are_now_tied_are_named(void **state)
{
    (void)state;
    model net = plain_model();
    net.tensors[0].second_name = "second";
    net.tensors[1] = net.tensors[2];
    net.tensors[2] = (model_tensor){0};
    job *run = stranger_after(net, 1);
    assert_misfit(run, NULL, "\"second\"");
    job_end(run);
}

// Stochastic rounding follows the first name, so the steps after this may round differently.
static void tied_names_may_come_in_either_order(void **state)
{
    (void)state;
    const char *tied = fresh_path();
    model net = plain_model();
    net.tensors[0].second_name = "head";
    job *run = job_after(net, 3);
    job_save(run, tied);
    job_end(run);
    net.tensors[0].name = "head";
    net.tensors[0].second_name = "first";
    run = stranger_after(net, 1);
    assert_counts(job_load(run, tied, NULL), 3, 0, 0);
    run->net.tensors[0].name = "first";
    assert_same_lines(record_of(run), saved);
    job_end(run);
}

static void hyperparameters_can_be_kept(void **state)
{
    (void)state;
    job *run = stranger_after(plain_model(), 0);
    const char *before = record_of(run);
    job_load(run, folder, LOAD_OPTIONS(.keeps_hyperparameters = 1));
    const char *after = record_of(run);
    assert_same_for(": setting ", after, before);
    assert_same_lines(lines_without(after, ": setting "), lines_without(saved, ": setting "));
    job_end(run);
}

// Its state starts then, as it would have in a run that turned it on at that step.
static void kept_hyperparameters_may_need_state_that_was_not_saved(void **state)
{
    (void)state;
    model net = plain_model();
    net.groups[0].settings[2] = (setting){"ema_decay", 0.5};
    net.groups[0].settings[3] = (setting){"lookahead_steps", 2};
    net.groups[0].settings[4] = (setting){"amsgrad", 1};
    job *loaded = job_after(net, 1);
    job_load(loaded, folder, LOAD_OPTIONS(.keeps_hyperparameters = 1));
    job *unbroken = job_after(plain_model(), 3);
    for (const setting *each = &net.groups[0].settings[2]; each->name; each++) {
        assert_ok(instep_optimizer_set(unbroken->optimizer, 0, each->name, each->value));
    }
    assert_ok(instep_optimizer_commit(unbroken->optimizer));
    job_train(loaded, 3);
    job_train(unbroken, 3);
    assert_same_lines(record_of(loaded), record_of(unbroken));
    job_end(loaded);
    job_end(unbroken);
}

static void the_weights_can_be_taken_alone(void **state)
{
    model net = plain_model();
    net.groups[0].rule = "nadam";
    net.tensors[0].held.dtype = INSTEP_BF16;
    net.tensors[2].held.dtype = INSTEP_FP32;
    job *run = job_start(test_world, net, (layout){options_of(state), .is_stranger = true});
    job_train(run, 2);
    const char *before = record_of(run);
    assert_counts(load(run->optimizer, folder, LOAD_OPTIONS(.weights_only = 1)), 3, 0, 0);
    const char *after = record_of(run);
    assert_same_for(": master", after, saved);
    assert_same_for("second: weights", after, saved);
    assert_same_lines(lines_without(lines_without(after, ": master"), ": weights"),
                      lines_without(lines_without(before, ": master"), ": weights"));
    job_end(run);
}

static void a_schedule_needs_its_callback(void **state)
{
    (void)state;
    const char *scheduled = fresh_path();
    const model net = {.groups = {{"sgd", {{"lr", 0.5}, {"momentum", 0.5}}, "callback(wobble)"}},
                       .tensors = {{"weight", 0, 1, {10}}}};
    job *run = job_after(net, 1);
    job_save(run, scheduled);
    job_end(run);
    instep_optimizer *optimizer = sgd_optimizer(options_of(state));
    add_and_commit(optimizer, ones("weight", 10, INSTEP_FP32));
    const int64_t state_bytes = footprint_of(optimizer).state;
    assert_all_fail(instep_optimizer_load(optimizer, scheduled, NULL, NULL), INSTEP_ERROR_ARGUMENT,
                    "wobble");
    assert_int_equal(footprint_of(optimizer).state, state_bytes);
    step_with(optimizer, 0.25F);
    step_with(optimizer, 0.25F);
    assert_weights(optimizer, 0, 0.5);
    instep_optimizer_destroy(optimizer);
}

// The same tensors in one group cannot have the settings of two.
static void groups_that_were_merged_are_refused_unless_their_settings_are_kept(void **state)
{
    (void)state;
    const char *split = fresh_path();
    model net = plain_model();
    net.groups[1] = (model_group){"adam", {{"lr", 0.5}}};
    net.tensors[1].group = 1;
    job *run = job_after(net, 2);
    job_save(run, split);
    const char *expected = record_of(run);
    job_end(run);
    run = stranger_after(plain_model(), 1);
    assert_refusal_changes_nothing(run, instep_optimizer_load(run->optimizer, split, NULL, NULL),
                                   INSTEP_ERROR_MISMATCH, "\"second\"", "group");
    job_load(run, split, LOAD_OPTIONS(.keeps_hyperparameters = 1));
    assert_same_for("second: ", record_of(run), expected);
    job_end(run);
}

// Its pairs would describe another function.
static void lbfgs_starts_its_history_anew_if_the_model_has_changed(void **state)
{
    (void)state;
    const char *whole = fresh_path();
    model net = lbfgs_model(INSTEP_FP32, false);
    job *run = job_after(net, 3);
    job_save(run, whole);
    job_end(run);
    net.tensors[3].name = "renamed";
    job *runs[] = {job_after(net, 0), job_after(net, 0)};
    job_load(runs[0], whole, LOAD_OPTIONS(.allows_changes = 1));
    job_load(runs[1], whole, LOAD_OPTIONS(.allows_changes = 1, .weights_only = 1));
    job_train(runs[0], 2);
    job_train(runs[1], 2);
    assert_same_for(": master", record_of(runs[0]), record_of(runs[1]));
    job_end(runs[0]);
    job_end(runs[1]);
}

// It would fit, if the newer one were taken for damaged.
static void a_checkpoint_that_does_not_fit_is_not_passed_over(void **state)
{
    (void)state;
    const char *both = fresh_path();
    model changed = plain_model();
    changed.tensors[1].name = "renamed";
    for (int steps = 1; steps <= 2; steps++) {
        job *run = job_after(steps == 1 ? plain_model() : changed, steps);
        job_save(run, both);
        job_end(run);
    }
    job *run = stranger_after(plain_model(), 0);
    assert_refusal_changes_nothing(
        run, instep_optimizer_load(run->optimizer, both, LOAD_OPTIONS(.resumes = 1), NULL),
        INSTEP_ERROR_MISMATCH, "\"renamed\"");
    job_end(run);
}

int run_change_tests(void)
{
    const struct CMUnitTest tests[] = {
        AT_EVERY_STAGE(a_renamed_tensor_is_named_both_ways),
        cmocka_unit_test(another_shape_is_refused_even_with_as_many_elements),
        cmocka_unit_test(a_tensor_that_the_model_has_lost_is_named),
        cmocka_unit_test(many_differences_still_make_one_message),
        cmocka_unit_test(after_a_change_of_rule_only_the_weights_are_taken),
        cmocka_unit_test(freezing_can_be_allowed_alone),
        cmocka_unit_test(after_a_change_of_format_only_the_weights_are_taken),
        cmocka_unit_test(a_tensor_that_is_now_frozen_is_named),
        cmocka_unit_test(tensors_that_are_now_tied_are_named),
        cmocka_unit_test(tied_names_may_come_in_either_order),
        cmocka_unit_test(hyperparameters_can_be_kept),
        cmocka_unit_test(kept_hyperparameters_may_need_state_that_was_not_saved),
        AT_EVERY_STAGE(the_weights_can_be_taken_alone),
        cmocka_unit_test(a_schedule_needs_its_callback),
        cmocka_unit_test(groups_that_were_merged_are_refused_unless_their_settings_are_kept),
        cmocka_unit_test(lbfgs_starts_its_history_anew_if_the_model_has_changed),
        cmocka_unit_test(a_checkpoint_that_does_not_fit_is_not_passed_over),
    };
    return cmocka_run_group_tests(tests, save_plain_model, NULL);
}

// Rules with methods share an optimizer, its buckets and its step. None may notice the others.
#include "ops/blas_probe.h"
#include "optimizer/fixture.h"
#include "sparse/rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 48, COLUMNS = 72, COUNT = ROWS * COLUMNS, STEPS = 5, FAILED = 1, SKIPPED = 3 };

static const char *const rules[] = {"muon", "sparse_adam", "adafactor", "lamb"};

// Each rule has one matrix, and its own group.
typedef struct mixture {
    int first_rule;
    int rule_count;
    int step;
} mixture;

static instep_status report_all(instep_optimizer *optimizer, void *context, double *loss)
{
    const mixture *run = context;
    *loss = 0;
    for (int t = run->rule_count - 1; t >= 0; t--) {
        const int rule = run->first_rule + t;
        if (strcmp(rules[rule], "sparse_adam") == 0) {
            REPORT_ROWS(optimizer, t, run->step == SKIPPED ? NAN : 1, test_rank, run->step, 14);
            continue;
        }
        // Whole numbers, which add up exactly in any order.
        uint64_t random = (uint64_t)(rule * STEPS + run->step) * test_ranks + test_rank;
        float gradient[COUNT];
        for (int i = 0; i < COUNT; i++) {
            gradient[i] = run->step == SKIPPED ? NAN : (float)(random_bits(&random) % 9) - 4;
        }
        report(optimizer, t, gradient);
    }
    return run->step == FAILED && test_rank == 0 ? INSTEP_ERROR_FILE : INSTEP_OK;
}

static instep_optimizer *train(instep_optimizer_options options, mixture run)
{
    instep_optimizer *optimizer = NULL;
    assert_ok(instep_optimizer_create(test_world, &options, &optimizer));
    for (int t = 0; t < run.rule_count; t++) {
        const char *rule = rules[run.first_rule + t];
        assert_ok(instep_optimizer_add_group(optimizer, rule, NULL));
        instep_parameter matrix =
            table_of(rule, ROWS, COLUMNS, strcmp(rule, "sparse_adam") == 0 ? 3 : 0);
        matrix.group = t;
        add(optimizer, matrix);
    }
    assert_ok(instep_optimizer_set(optimizer, INSTEP_ALL, "ema_decay", 0.5));
    assert_ok(instep_optimizer_set_schedule(optimizer, INSTEP_ALL, "lr", "cosine(9)"));
    assert_ok(instep_optimizer_commit(optimizer));
    for (run.step = 0; run.step < STEPS; run.step++) {
        assert_int_equal(instep_optimizer_step_with_closure(optimizer, report_all, &run, NULL),
                         run.step == FAILED ? INSTEP_ERROR_FILE : INSTEP_OK);
    }
    assert_int_equal(statistics_of(optimizer).steps, STEPS - 2);
    assert_ok(instep_optimizer_swap_in_average(optimizer));
    return optimizer;
}

static void each_rule_gives_the_bits_that_it_gives_alone(void **state)
{
    instep_optimizer *mixed = train(options_of(state), (mixture){.rule_count = COUNT_OF(rules)});
    for (int rule = 0; rule < COUNT_OF(rules); rule++) {
        instep_optimizer *alone = train(options_of(state), (mixture){rule, .rule_count = 1});
        float *got = read_floats(test_device, INSTEP_FP32, weights_of(mixed, rule).memory);
        float *expected = read_floats(test_device, INSTEP_FP32, weights_of(alone, 0).memory);
        assert_true(isfinite(got[0]) && got[0] != 0);
        assert_memory_equal(got, expected, COUNT * sizeof *got);
        free(expected);
        free(got);
        instep_optimizer_destroy(alone);
    }
    instep_optimizer_destroy(mixed);
}

int main(void)
{
    harness_start();
    skip_without_blas();
    const struct CMUnitTest tests[] = {
        AT_EVERY_STAGE(each_rule_gives_the_bits_that_it_gives_alone)};
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

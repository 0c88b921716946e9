// The steps of pytorch_cases.py.
#include "sparse/rows.h"
#include "sparse/suites.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS = 4, WIDTH = 2, ELEMENTS = ROWS * WIDTH, NO_GRADIENT = -1 };

static const char *const array_names[] = {"master", "exp_avg", "exp_avg_sq"};

static const struct {
    int64_t steps;
    double arrays[COUNT_OF(array_names)][ELEMENTS];
} results[] = {
#include "sparse/pytorch_cases.inc"
};

static const struct {
    int64_t count;
    int64_t indexes[ROWS];
} steps[] = {{3, {2, 0, 2}}, {1, {1}}, {0, {0}}, {NO_GRADIENT, {0}}, {4, {2, 1, 1, 1}}, {1, {0}}};

static void make_waves(int phase, double values[ELEMENTS])
{
    for (int i = 0; i < ELEMENTS; i++) {
        values[i] = sin(phase + 3 * i);
    }
}

// Every rank reports the same gradient, so that is also the mean.
static void assert_as_in_pytorch(void **state, const setting *settings, int result)
{
    instep_optimizer *optimizer = optimizer_with(options_of(state), "sparse_adam", settings);
    double values[ELEMENTS];
    make_waves(0, values);
    instep_parameter table = table_of("table", ROWS, WIDTH, ROWS);
    table.dtype = INSTEP_FP64;
    table.initial = values;
    add_and_commit(optimizer, table);
    for (int step = 0; step < COUNT_OF(steps); step++) {
        make_waves(step + 1, values);
        if (steps[step].count != NO_GRADIENT) {
            report_list(test_device, optimizer, 0, INSTEP_INT64, INSTEP_FP64,
                        (row_list){steps[step].count, steps[step].indexes, values});
        }
        assert_ok(instep_optimizer_step(optimizer));
    }
    assert_int_equal(step_count_of(optimizer, 0), results[result].steps);
    for (int array = 0; array < COUNT_OF(array_names); array++) {
        double *got = doubles_of(optimizer, 0, array_names[array]);
        for (int i = 0; i < ELEMENTS; i++) {
            assert_near(got[i], results[result].arrays[array][i], 1e-14);
        }
        free(got);
    }
    instep_optimizer_destroy(optimizer);
}

static void the_defaults_give_pytorchs_values(void **state)
{
    assert_as_in_pytorch(state, NULL, 0);
}

static void other_options_give_pytorchs_values(void **state)
{
    assert_as_in_pytorch(
        state,
        SETTINGS({"lr", 0.1}, {"beta1", 0.5}, {"beta2", 0.7}, {"eps", 0.01}, {"maximize", 1}), 1);
}

int run_pytorch_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_defaults_give_pytorchs_values),
        cmocka_unit_test(other_options_give_pytorchs_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// The reference is the judge of every other test here, so it is judged by PyTorch.
#include "optimizer/reference.h"

#include "support/checks.h"

#include <math.h>
#include <string.h>

enum { TENSORS = 2, STEPS = 5, STEP_OF_CHANGES = 3 };

typedef struct pytorch_case {
    const char *rule;
    double max_norm;
    setting options[MAX_OPTIONS];
    setting changes[MAX_OPTIONS];
    struct {
        const char *name;
        double values[TENSORS];
    } arrays[MAX_ARRAYS];
} pytorch_case;

static const pytorch_case cases[] = {
#include "optimizer/pytorch_cases.inc"
};

static void set_options(reference_group *group, const setting *settings)
{
    for (; settings->name; settings++) {
        reference_set(group, settings->name, settings->value);
    }
}

static void train(const pytorch_case *recorded, reference_tensor *tensors)
{
    reference_group group = reference_group_of(recorded->rule);
    set_options(&group, recorded->options);
    *reference_use(&tensors[0], "master") = 1;
    *reference_use(&tensors[1], "master") = -0.5;
    for (int step = 0; step < STEPS; step++) {
        if (step == STEP_OF_CHANGES) {
            set_options(&group, recorded->changes);
        }
        *reference_gradient(&tensors[0]) = sin(1 + 2 * step);
        if (step != 1) {
            *reference_gradient(&tensors[1]) = sin(6 + 2 * step);
        }
        reference_step(&group, tensors, TENSORS, recorded->max_norm);
    }
}

static void the_reference_agrees_with_pytorch(void **state)
{
    (void)state;
    for (const pytorch_case *recorded = cases; recorded < cases + COUNT_OF(cases); recorded++) {
        reference_tensor tensors[TENSORS] = {{.count = 1}, {.count = 1}};
        train(recorded, tensors);
        for (int t = 0; t < TENSORS; t++) {
            int a = 0;
            for (; recorded->arrays[a].name; a++) {
                const double expected = recorded->arrays[a].values[t];
                const double got = *reference_use(&tensors[t], recorded->arrays[a].name);
                assert_near(got, expected, 1e-13 * fabs(expected));
            }
            assert_null(tensors[t].arrays[a].name);
            reference_free(&tensors[t]);
        }
    }
}

static void every_rule_has_a_case(void **state)
{
    (void)state;
    for (int r = 0; r < reference_rule_count; r++) {
        bool found = false;
        for (int c = 0; c < COUNT_OF(cases); c++) {
            found |= strcmp(cases[c].rule, reference_rules[r].name) == 0;
        }
        assert_true(found);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reference_agrees_with_pytorch),
        cmocka_unit_test(every_rule_has_a_case),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// The reference is the judge of every other test here, so it is judged by PyTorch.
#include "optimizer/reference.h"

#include "support/checks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// The first tensor has two of the weights, and the second has the third.
enum { TENSORS = 2, WEIGHTS = 3, STEPS = 8, STEP_OF_CHANGES = 3 };

typedef struct recorded_array {
    const char *name; // Of a state; or "averaged" or "perturbed", for what the weights then show.
    double values[WEIGHTS];
} recorded_array;

typedef struct pytorch_case {
    const char *rule;
    clipping limits;
    setting options[MAX_OPTIONS];
    setting changes[MAX_OPTIONS];
    recorded_array arrays[MAX_ARRAYS];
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

static void give_gradients(reference_tensor *tensors, int step)
{
    for (int i = 0; i < (step == 1 ? 2 : WEIGHTS); i++) {
        reference_gradient(&tensors[i / 2])[i % 2] = sin(1 + step * (1 + i) + 5 * i);
    }
}

// Returns the group as it is at the end.
static reference_group train(const pytorch_case *recorded, reference_tensor *tensors)
{
    static const double weights[WEIGHTS] = {1, 0.25, -0.5};
    reference_group group = reference_group_of(recorded->rule);
    set_options(&group, recorded->options);
    for (int i = 0; i < WEIGHTS; i++) {
        reference_use(&tensors[i / 2], "master")[i % 2] = weights[i];
    }
    for (int step = 0; step < STEPS; step++) {
        if (step == STEP_OF_CHANGES) {
            set_options(&group, recorded->changes);
        }
        give_gradients(tensors, step);
        reference_step(&group, tensors, TENSORS, recorded->limits);
    }
    give_gradients(tensors, STEPS);
    return group;
}

// Returns whether it is one of the tensor's arrays.
static bool check_array(const reference_group *group, reference_tensor *tensors, int t,
                        const recorded_array *expected)
{
    double *shown = NULL;
    if (strcmp(expected->name, "averaged") == 0) {
        shown = reference_averaged(group, &tensors[t]);
    } else if (strcmp(expected->name, "perturbed") == 0) {
        shown = reference_perturbed(group, &tensors[t], reference_global_norm(tensors, TENSORS));
    }
    const bool is_held = !shown;
    const double *got = shown ? shown : reference_use(&tensors[t], expected->name);
    for (int i = 0; i < tensors[t].count; i++) {
        const double value = expected->values[2 * t + i];
        if (!(fabs(got[i] - value) <= 1e-13 * fabs(value))) {
            fail_msg("%s: %s is %.17g, not %.17g", group->rule->name, expected->name, got[i],
                     value);
        }
    }
    free(shown);
    return is_held;
}

static void the_reference_agrees_with_pytorch(void **state)
{
    (void)state;
    for (const pytorch_case *recorded = cases; recorded < cases + COUNT_OF(cases); recorded++) {
        reference_tensor tensors[TENSORS] = {{.count = 2}, {.count = 1}};
        const reference_group group = train(recorded, tensors);
        for (int t = 0; t < TENSORS; t++) {
            int held = 0;
            for (const recorded_array *array = recorded->arrays; array->name; array++) {
                held += check_array(&group, tensors, t, array);
            }
            assert_null(tensors[t].arrays[held].name);
        }
        reference_free(&tensors[0]);
        reference_free(&tensors[1]);
    }
}

static bool lists(const setting *settings, const char *option)
{
    while (settings->name && strcmp(settings->name, option) != 0) {
        settings++;
    }
    return settings->name != NULL;
}

// With a null option, whether it has a case that leaves all at their defaults.
static bool has_case(const char *rule, const char *option)
{
    bool found = false;
    for (const pytorch_case *each = cases; each < cases + COUNT_OF(cases); each++) {
        found |= strcmp(each->rule, rule) == 0 &&
                 (option ? lists(each->options, option) || lists(each->changes, option)
                         : !each->options->name && !each->changes->name);
    }
    return found;
}

static void every_rule_and_option_has_a_case(void **state)
{
    (void)state;
    for (int r = 0; r < reference_rule_count; r++) {
        const reference_rule *rule = reference_rules[r];
        assert_true(has_case(rule->name, NULL));
        for (const rule_option *option = rule->options; option->name; option++) {
            // The package's LARS has no eps.
            const bool is_exempt = !strcmp(rule->name, "lars") && !strcmp(option->name, "eps");
            if (!is_exempt && !has_case(rule->name, option->name)) {
                fail_msg("no case sets %s of %s", option->name, rule->name);
            }
        }
    }
}

// As many steps as a scenario of every rule takes, on gradients of the same size.
static void train_on_noise(const reference_group *group, reference_tensor *tensor)
{
    uint64_t random = 1;
    for (int64_t i = 0; i < tensor->count; i++) {
        reference_use(tensor, "master")[i] = random_float(&random);
    }
    for (int step = 0; step < STEPS; step++) {
        for (int64_t i = 0; i < tensor->count; i++) {
            reference_gradient(tensor)[i] = random_float(&random);
        }
        reference_step(group, tensor, 1, (clipping){INFINITY, INFINITY});
    }
}

// Whether a library that took the default in place of this column's choice would be found out.
static bool choice_matters(const reference_rule *rule, int option, int column)
{
    reference_group heeded = reference_group_of(rule->name);
    const double default_value = heeded.values[option];
    for (int i = 0; i < reference_first_wrapper(rule); i++) {
        heeded.values[i] = reference_option(rule, i)->choices[column];
    }
    assert_true(reference_accepts(&heeded));
    reference_group ignored = heeded;
    ignored.values[option] = default_value;
    reference_tensor right = {.count = 100};
    reference_tensor wrong = right;
    train_on_noise(&heeded, &right);
    train_on_noise(&ignored, &wrong);
    bool differs = false;
    for (const reference_array *array = right.arrays; array->name; array++) {
        const double *other = reference_use(&wrong, array->name);
        for (int64_t i = 0; i < right.count; i++) {
            differs |= fabs(array->values[i] - other[i]) > 1e-3 * array->peak;
        }
    }
    reference_free(&right);
    reference_free(&wrong);
    return differs;
}

static void every_option_matters_in_some_column_of_choices(void **state)
{
    (void)state;
    for (int r = 0; r < reference_rule_count; r++) {
        const reference_rule *rule = reference_rules[r];
        for (int option = 0; option < reference_first_wrapper(rule); option++) {
            bool matters = false;
            for (int column = 0; column < OPTION_CHOICES; column++) {
                matters |= choice_matters(rule, option, column);
            }
            if (!matters) {
                fail_msg("%s of %s never does", reference_option(rule, option)->name, rule->name);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reference_agrees_with_pytorch),
        cmocka_unit_test(every_rule_and_option_has_a_case),
        cmocka_unit_test(every_option_matters_in_some_column_of_choices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

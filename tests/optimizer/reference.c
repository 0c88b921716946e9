#include "optimizer/reference.h"

#include "support/checks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

reference_group reference_group_of(const char *rule)
{
    int index = 0;
    while (strcmp(reference_rules[index].name, rule) != 0) {
        index++;
        assert_true(index < reference_rule_count);
    }
    reference_group group = {.rule = &reference_rules[index]};
    for (int i = 0; i < MAX_OPTIONS; i++) {
        group.values[i] = group.rule->options[i].default_value;
    }
    return group;
}

static int option_index(const reference_rule *rule, const char *name)
{
    int index = 0;
    while (strcmp(rule->options[index].name, name) != 0) {
        index++;
        assert_non_null(rule->options[index].name);
    }
    return index;
}

double reference_get(const reference_group *group, const char *option)
{
    return group->values[option_index(group->rule, option)];
}

void reference_set(reference_group *group, const char *option, double value)
{
    group->values[option_index(group->rule, option)] = value;
}

bool reference_accepts(const reference_group *group)
{
    return !group->rule->accepts || group->rule->accepts(group);
}

// Where the array is, or else where it would go.
static int array_index(const reference_tensor *tensor, const char *name)
{
    int index = 0;
    while (tensor->arrays[index].name && strcmp(tensor->arrays[index].name, name) != 0) {
        index++;
    }
    assert_true(index < MAX_ARRAYS - 1);
    return index;
}

bool reference_has(const reference_tensor *tensor, const char *array)
{
    return tensor->arrays[array_index(tensor, array)].name != NULL;
}

double *reference_use(reference_tensor *tensor, const char *array)
{
    reference_array *found = &tensor->arrays[array_index(tensor, array)];
    if (!found->name) {
        found->name = array;
        found->values = host_array(tensor->count, sizeof(double));
    }
    return found->values;
}

double *reference_gradient(reference_tensor *tensor)
{
    if (!tensor->gradient) {
        tensor->gradient = host_array(tensor->count, sizeof(double));
    }
    return tensor->gradient;
}

static double global_norm(const reference_tensor *tensors, int tensor_count)
{
    double squares = 0;
    for (const reference_tensor *tensor = tensors; tensor < tensors + tensor_count; tensor++) {
        for (int64_t i = 0; tensor->gradient && i < tensor->count; i++) {
            squares += tensor->gradient[i] * tensor->gradient[i];
        }
    }
    return sqrt(squares);
}

static void note_peaks(reference_tensor *tensor)
{
    for (reference_array *array = tensor->arrays; array->name; array++) {
        for (int64_t i = 0; i < tensor->count; i++) {
            if (fabs(array->values[i]) > array->peak) {
                array->peak = fabs(array->values[i]);
            }
        }
    }
}

static void update(const reference_group *group, reference_tensor *tensor, double clip_factor)
{
    for (int64_t i = 0; i < tensor->count; i++) {
        tensor->gradient[i] *= clip_factor;
    }
    tensor->steps++;
    note_peaks(tensor);
    group->rule->update(group, tensor);
    note_peaks(tensor);
}

double reference_step(const reference_group *groups, reference_tensor *tensors, int tensor_count,
                      double max_norm)
{
    const double norm = global_norm(tensors, tensor_count);
    for (reference_tensor *tensor = tensors; tensor < tensors + tensor_count; tensor++) {
        if (tensor->gradient && isfinite(norm)) {
            update(&groups[tensor->group], tensor, fmin(1, max_norm / (norm + 1e-6)));
        }
        free(tensor->gradient);
        tensor->gradient = NULL;
    }
    return norm;
}

void reference_free(reference_tensor *tensor)
{
    for (reference_array *array = tensor->arrays; array->name; array++) {
        free(array->values);
    }
    free(tensor->gradient);
}

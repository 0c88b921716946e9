// What goes around every rule: clipping, Lookahead, the average of the weights, and SAM.
#include "optimizer/reference/family.h"

#include "support/checks.h"

#include <stdlib.h>
#include <string.h>

// ---- Tensors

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

void reference_free(reference_tensor *tensor)
{
    for (reference_array *array = tensor->arrays; array->name; array++) {
        free(array->values);
    }
    free(tensor->gradient);
    free(tensor->is_in_doubt);
}

static double *copy_of(reference_tensor *tensor, const char *array)
{
    double *copy = host_array(tensor->count, sizeof(double));
    return memcpy(copy, reference_use(tensor, array), tensor->count * sizeof(double));
}

// ---- Wrappers

// Moves one array by `share` of the way to another.
static void pull(reference_tensor *tensor, const char *moved, const char *toward, double share)
{
    const double *target = reference_use(tensor, toward);
    double *values = reference_use(tensor, moved);
    for (int64_t i = 0; i < tensor->count; i++) {
        values[i] = (1 - share) * values[i] + share * target[i];
    }
}

static void start_lookahead(reference_tensor *tensor)
{
    pull(tensor, "slow_weights", "master", 1);
    tensor->arrays[array_index(tensor, "slow_weights")].peak = tensor->arrays->peak;
    tensor->fast_steps = 0;
}

void reference_weights_changed(reference_tensor *tensor)
{
    tensor->has_seen_weights = false;
    if (reference_has(tensor, "slow_weights")) {
        start_lookahead(tensor);
    }
}

static void look_back(const reference_group *group, reference_tensor *tensor)
{
    const double period = reference_get(group, "lookahead_steps");
    if (period == 0) {
        start_lookahead(tensor);
    } else if ((double)++tensor->fast_steps >= period) {
        pull(tensor, "slow_weights", "master", reference_get(group, "lookahead_alpha"));
        pull(tensor, "master", "slow_weights", 1);
        tensor->fast_steps = 0;
    }
}

static void wrap(const reference_group *group, reference_tensor *tensor)
{
    if (reference_has(tensor, "slow_weights")) {
        look_back(group, tensor);
    }
    tensor->is_averaging = reference_is_on(group, "ema_decay");
    if (reference_has(tensor, "average")) {
        pull(tensor, "average", "master", 1 - reference_get(group, "ema_decay"));
    } else if (tensor->is_averaging) {
        pull(tensor, "average", "master", 1);
    }
}

double *reference_averaged(const reference_group *group, reference_tensor *tensor)
{
    if (tensor->is_averaging) {
        return copy_of(tensor, "average");
    }
    double *shown = copy_of(tensor, "master");
    if (group->rule->evaluate && tensor->has_seen_weights) {
        group->rule->evaluate(tensor, shown);
    }
    return shown;
}

double *reference_perturbed(const reference_group *group, reference_tensor *tensor, double norm)
{
    const double reach = reference_get(group, "sam_rho") / (norm + 1e-12);
    double *shown = copy_of(tensor, "master");
    for (int64_t i = 0; tensor->gradient && isfinite(norm) && i < tensor->count; i++) {
        shown[i] += reach * tensor->gradient[i];
    }
    return shown;
}

// ---- Steps

double reference_global_norm(const reference_tensor *tensors, int tensor_count)
{
    double norm = 0;
    for (const reference_tensor *tensor = tensors; tensor < tensors + tensor_count; tensor++) {
        norm = hypot(norm, tensor->gradient ? vector_norm(tensor->gradient, tensor->count) : 0);
    }
    return norm;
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

static void note_travel(reference_tensor *tensor, const double *before)
{
    const double *weights = reference_use(tensor, "master");
    double largest = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        const double move = fabs(weights[i] - before[i]);
        largest = move > largest ? move : largest;
    }
    tensor->travel += largest;
}

static void update(const reference_group *group, reference_tensor *tensor, double clip_factor,
                   double max_value)
{
    const double sign = reference_is_on(group, "maximize") ? -1 : 1;
    for (int64_t i = 0; i < tensor->count; i++) {
        const double clipped = tensor->gradient[i] * clip_factor;
        tensor->gradient[i] =
            sign * (fabs(clipped) > max_value ? copysign(max_value, clipped) : clipped);
    }
    tensor->steps++;
    double *before = copy_of(tensor, "master");
    note_peaks(tensor);
    group->rule->update(group, tensor);
    tensor->has_seen_weights = true;
    note_travel(tensor, before);
    wrap(group, tensor);
    note_peaks(tensor);
    free(before);
}

double reference_step(const reference_group *groups, reference_tensor *tensors, int tensor_count,
                      clipping limits)
{
    const double norm = reference_global_norm(tensors, tensor_count);
    for (reference_tensor *tensor = tensors; tensor < tensors + tensor_count; tensor++) {
        const reference_group *group = &groups[tensor->group];
        if (reference_has(tensor, "master") && !reference_has(tensor, "slow_weights") &&
            reference_is_on(group, "lookahead_steps")) {
            start_lookahead(tensor);
        }
        if (tensor->gradient && isfinite(norm)) {
            update(group, tensor, fmin(1, limits.max_norm / (norm + 1e-6)), limits.max_value);
        }
        free(tensor->gradient);
        tensor->gradient = NULL;
    }
    return norm;
}

#include "optimizer/prediction.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void take_weights(const scenario *script, int step, int t, reference_tensor *tensor)
{
    double *given = scenario_weights(script, step, 0, t);
    memcpy(reference_use(tensor, "master"), given, tensor->count * sizeof(double));
    reference_weights_changed(tensor);
    free(given);
}

static void add_gradient(const scenario *script, micro_batch batch, int t, reference_tensor *tensor)
{
    const scenario_gradient gradient = scenario_gradient_of(script, batch, t);
    if (!gradient.present) {
        return;
    }
    double *sum = reference_gradient(tensor);
    for (int64_t i = 0; i < tensor->count; i++) {
        sum[i] += scenario_noise(script->tensors[t].held.gradient_dtype, gradient.start + i);
    }
    if (gradient.spoiled) {
        sum[tensor->count - 1] = NAN;
    }
}

static void reduce_gradient(const scenario *script, micro_batch batch, int t, prediction *expected)
{
    reference_tensor *tensor = &expected->tensors[t];
    int batches = 0;
    for (batch.rank = 0; batch.rank < script->ranks; batch.rank++) {
        const int count = scenario_micro_batches(script, batch.step, batch.rank);
        for (batch.index = 0; batch.index < count; batch.index++) {
            add_gradient(script, batch, t, tensor);
        }
        batches += count;
    }
    const double divisor = expected->loss_scale * script->divisor *
                           (script->options.reduction == INSTEP_SUM ? 1 : batches);
    for (int64_t i = 0; tensor->gradient && i < tensor->count; i++) {
        tensor->gradient[i] /= divisor;
    }
}

static void rescale(prediction *expected, int *clean_steps)
{
    if (!isfinite(expected->last_norm)) {
        expected->loss_scale *= SCENARIO_BACKOFF;
        *clean_steps = 0;
    } else if (++*clean_steps == SCENARIO_GROWTH_INTERVAL) {
        expected->loss_scale *= SCENARIO_GROWTH;
        *clean_steps = 0;
    }
}

static void predict_shown(const scenario *script, const reference_group *groups,
                          prediction *expected)
{
    for (int t = 0; t < script->tensor_count; t++) {
        reduce_gradient(script, (micro_batch){script->steps, .is_probe = true}, t, expected);
    }
    const double norm = reference_global_norm(expected->tensors, script->tensor_count);
    for (int t = 0; t < script->tensor_count; t++) {
        reference_tensor *tensor = &expected->tensors[t];
        expected->averaged[t] = reference_averaged(&groups[tensor->group], tensor);
        expected->perturbed[t] = reference_perturbed(&groups[tensor->group], tensor, norm);
    }
}

// The probes before the steps must leave no trace, so they are left out.
prediction predict(const scenario *script)
{
    prediction expected = {.loss_scale = script->scales_loss ? SCENARIO_INIT_SCALE : 1};
    for (int t = 0; t < script->tensor_count; t++) {
        expected.tensors[t].group = script->tensors[t].group;
        expected.tensors[t].count = script->tensors[t].count;
    }
    reference_group groups[MAX_GROUPS];
    int clean_steps = 0;
    for (int step = 0; step < script->steps; step++) {
        for (int g = 0; g < script->group_count; g++) {
            groups[g] = scenario_options(script, g, step);
        }
        for (int t = 0; t < script->tensor_count; t++) {
            if (scenario_gives_weights(script, step, t)) {
                take_weights(script, step, t, &expected.tensors[t]);
            }
            reduce_gradient(script, (micro_batch){.step = step}, t, &expected);
        }
        expected.last_norm =
            reference_step(groups, expected.tensors, script->tensor_count, script->limits);
        expected.skipped_steps += !isfinite(expected.last_norm);
        if (script->scales_loss) {
            rescale(&expected, &clean_steps);
        }
    }
    predict_shown(script, groups, &expected);
    return expected;
}

void prediction_free(prediction *expected)
{
    for (int t = 0; t < MAX_TENSORS; t++) {
        reference_free(&expected->tensors[t]);
        free(expected->averaged[t]);
        free(expected->perturbed[t]);
    }
}

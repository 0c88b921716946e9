#include "optimizer/prediction.h"

#include "optimizer/values.h"
#include "support/checks.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Tight enough to notice 1 - beta2 worked out in fp32, which is off by 1.3e-5.
static const double tolerance = 3e-6;

static void take_weights(const scenario *script, int step, int t, reference_tensor *tensor)
{
    float *given = scenario_weights(script, step, 0, t);
    double *master = reference_use(tensor, "master");
    for (int64_t i = 0; i < tensor->count; i++) {
        master[i] = given[i];
    }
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
        sum[i] += scenario_noise(script->tensors[t].gradient_dtype, gradient.start + i);
    }
    if (gradient.spoiled) {
        sum[tensor->count - 1] = NAN;
    }
}

static void reduce_gradient(const scenario *script, int step, int t, reference_tensor *tensor)
{
    int batches = 0;
    for (int rank = 0; rank < script->ranks; rank++) {
        for (int index = 0; index < scenario_micro_batches(script, step, rank); index++) {
            add_gradient(script, (micro_batch){step, rank, index}, t, tensor);
            batches++;
        }
    }
    const double divisor =
        script->divisor * (script->options.reduction == INSTEP_SUM ? 1 : batches);
    for (int64_t i = 0; tensor->gradient && i < tensor->count; i++) {
        tensor->gradient[i] /= divisor;
    }
}

prediction predict(const scenario *script)
{
    prediction expected = {0};
    for (int t = 0; t < script->tensor_count; t++) {
        expected.tensors[t].group = script->tensors[t].group;
        expected.tensors[t].count = script->tensors[t].count;
    }
    for (int step = 0; step < script->steps; step++) {
        reference_group groups[MAX_GROUPS];
        for (int g = 0; g < script->group_count; g++) {
            groups[g] = scenario_group(script, g, step);
        }
        for (int t = 0; t < script->tensor_count; t++) {
            if (scenario_gives_weights(script, step, t)) {
                take_weights(script, step, t, &expected.tensors[t]);
            }
            reduce_gradient(script, step, t, &expected.tensors[t]);
        }
        expected.last_norm =
            reference_step(groups, expected.tensors, script->tensor_count, script->max_grad_norm);
        expected.skipped_steps += !isfinite(expected.last_norm);
    }
    return expected;
}

void prediction_free(prediction *expected)
{
    for (int t = 0; t < MAX_TENSORS; t++) {
        reference_free(&expected->tensors[t]);
    }
}

static void mix(uint64_t *hash, uint64_t bits)
{
    *hash ^= bits;
    *hash = random_bits(hash);
}

// An array that no step has touched has a peak of zero, and so must be exact.
static void check_array(int t, const reference_array *array, const float *got, int64_t count,
                        uint64_t *hash)
{
    for (int64_t i = 0; i < count; i++) {
        if (!(fabs(got[i] - array->values[i]) <= tolerance * array->peak)) {
            fail_msg("rank %d: tensor %d: %s[%" PRId64 "] of %" PRId64 " is %.9g, not %.9g",
                     test_rank, t, array->name, i, count, got[i], array->values[i]);
        }
        mix(hash, bits_of(got[i]));
    }
}

static void check_visible(int t, instep_dtype dtype, const float *visible, const float *master,
                          int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (bits_of(visible[i]) != bits_of(visible_weight(dtype, master[i]))) {
            fail_msg("rank %d: tensor %d: weight %" PRId64 " is %a, but its master is %a",
                     test_rank, t, i, visible[i], master[i]);
        }
    }
}

static void check_trained(instep_optimizer *optimizer, int t, const reference_tensor *expected,
                          instep_dtype dtype, const float *visible, uint64_t *hash)
{
    float *got = host_array(expected->count, sizeof(float));
    for (const reference_array *array = expected->arrays; array->name; array++) {
        assert_ok(instep_optimizer_read_state(optimizer, t, array->name, INSTEP_FP32,
                                              expected->count, got));
        check_array(t, array, got, expected->count, hash);
        if (array == expected->arrays) {
            check_visible(t, dtype, visible, got, expected->count);
        }
    }
    free(got);
    int64_t steps = -1;
    assert_ok(instep_optimizer_get_step_count(optimizer, t, &steps));
    assert_int_equal(steps, expected->steps);
}

static void check_statistics(const prediction *expected, const scenario *script,
                             instep_optimizer *optimizer, uint64_t *hash)
{
    instep_step_statistics got = {.size = sizeof got};
    assert_ok(instep_optimizer_get_statistics(optimizer, &got));
    assert_int_equal(got.steps, script->steps - expected->skipped_steps);
    assert_int_equal(got.skipped_steps, expected->skipped_steps);
    assert_int_equal(got.skips_in_a_row, 0);
    const double norm = expected->last_norm;
    const bool measured = script->skip_nonfinite || isfinite(script->max_grad_norm);
    assert_near(got.gradient_norm, measured ? norm : -1, tolerance * norm);
    const double factor = fmin(1, script->max_grad_norm / (norm + 1e-6));
    assert_near(got.clip_factor, factor, tolerance * factor);
    uint64_t bits = 0;
    memcpy(&bits, &got.gradient_norm, sizeof bits);
    mix(hash, bits);
}

uint64_t prediction_check(const prediction *expected, const scenario *script, instep_device *device,
                          instep_optimizer *optimizer)
{
    uint64_t hash = 0;
    check_statistics(expected, script, optimizer, &hash);
    for (int t = 0; t < script->tensor_count; t++) {
        const reference_tensor *tensor = &expected->tensors[t];
        instep_tensor view;
        assert_ok(instep_optimizer_view_weights(optimizer, t, &view));
        assert_int_equal(view.dtype, script->tensors[t].dtype);
        assert_int_equal(element_count(view), tensor->count);
        float *visible = read_floats(device, view.dtype, view.memory);
        if (script->tensors[t].frozen) {
            check_array(t, tensor->arrays, visible, tensor->count, &hash);
        } else {
            check_trained(optimizer, t, tensor, view.dtype, visible, &hash);
        }
        free(visible);
    }
    return hash;
}

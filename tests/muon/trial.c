#include "muon/trial.h"

#include "muon/reference.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool is_on_cuda(void)
{
    return test_device_info().backend == INSTEP_BACKEND_CUDA;
}

trial trial_start(void **state, const setting *settings)
{
    instep_optimizer_options options = options_of(state);
    options.bucket_bytes = 40000;
    trial started = {.optimizer = optimizer_with(options, "muon", settings), .gradient_size = 1};
    // At the default rate, rounding the weights would hide the update's last digits.
    assert_ok(instep_optimizer_set(started.optimizer, INSTEP_ALL, "lr", 0.5));
    return started;
}

void trial_add(trial *running, matrix added)
{
    const int64_t count = added.rows * added.columns;
    double *weights = host_array(count, sizeof(double));
    for (int64_t i = 0; i < count; i++) {
        weights[i] = (double)(random_bits(&running->seed) % 64) / 1024;
    }
    added.dtype = added.dtype ? added.dtype : INSTEP_FP32;
    added.initial = encode_doubles(added.dtype, weights, count);
    free(weights);
    char name[32];
    snprintf(name, sizeof name, "matrix %d", running->count);
    added.number = add(running->optimizer, (instep_parameter){.size = sizeof(instep_parameter),
                                                              .name = name,
                                                              .group = added.group,
                                                              .dims = 2,
                                                              .shape = {added.rows, added.columns},
                                                              .dtype = added.dtype,
                                                              .initial = added.initial});
    added.momenta = host_array(count, sizeof(double));
    assert_in_range(running->count, 0, COUNT_OF(running->matrices) - 1);
    running->matrices[running->count++] = added;
}

void trial_end(trial *running)
{
    instep_optimizer_destroy(running->optimizer);
    for (int i = 0; i < running->count; i++) {
        free(running->matrices[i].initial);
        free(running->matrices[i].momenta);
    }
}

// Random vectors are nearly orthogonal, so `size` is close to a singular value.
static void add_outer_product(const matrix *of, uint64_t *seed, double size, double *values)
{
    const uint64_t column_seed = random_bits(seed);
    for (int64_t row = 0; row < of->rows; row++) {
        const double factor = size * random_float(seed);
        uint64_t columns = column_seed;
        for (int64_t column = 0; column < of->columns; column++) {
            values[row * of->columns + column] += factor * random_float(&columns);
        }
    }
}

static double *make_gradient(trial *running, const matrix *of)
{
    const int64_t count = of->rows * of->columns;
    double *values = host_array(count, sizeof(double));
    const int terms = of->gradient == HALVING || of->gradient == POWER_LAW ? 40 : 0;
    for (int k = 0; k < terms + (of->gradient == RANK_ONE); k++) {
        add_outer_product(of, &running->seed, of->gradient == HALVING ? pow(0.5, k) : 1.0 / (k + 1),
                          values);
    }
    for (int64_t i = 0; i < count; i++) {
        if (of->gradient == RANDOM || of->gradient == CONSTANT) {
            values[i] = of->gradient == RANDOM ? random_float(&running->seed) : 1;
        }
        values[i] = (float)(values[i] * running->gradient_size);
        if (instep_dtype_size(of->dtype) == 2) {
            values[i] = as_bf16(nearbyint(values[i] * 1024) / 1024);
        }
    }
    return values;
}

static double *read_state(const trial *running, const matrix *of, const char *name)
{
    const int64_t count = of->rows * of->columns;
    double *values = host_array(count, sizeof(double));
    assert_ok(instep_optimizer_read_state(running->optimizer, of->number, name, INSTEP_FP64, count,
                                          values));
    return values;
}

// This rank's own copy, where that is exact.
static double *read_weights(const trial *running, const matrix *of)
{
    const instep_tensor view = weights_of(running->optimizer, of->number);
    return instep_dtype_size(of->dtype) == 2 ? read_state(running, of, "master")
                                             : read_doubles(test_device, view.dtype, view.memory);
}

static double option(const trial *running, const matrix *of, const char *name)
{
    double value = 0;
    assert_ok(instep_optimizer_get(running->optimizer, of->group, name, &value));
    return value;
}

static double *expected_direction(const trial *running, const matrix *of, const double *update,
                                  bool like_pytorch)
{
    const double abc[] = {option(running, of, "ns_a"), option(running, of, "ns_b"),
                          option(running, of, "ns_c")};
    return orthogonalised(update, of->rows, of->columns, abc, (int)option(running, of, "ns_steps"),
                          option(running, of, "eps"), like_pytorch);
}

static void check_direction(const trial *running, const matrix *of, const double *update,
                            const double *direction)
{
    const int64_t count = of->rows * of->columns;
    if (running->checks_only_size) {
        assert_near(distance(direction, NULL, count), 0,
                    1.2 * sqrt(fmin((double)of->rows, (double)of->columns)));
        return;
    }
    double *expected = expected_direction(running, of, update, false);
    const double size = distance(expected, NULL, count);
    double allowed = 3e-4 * size;
    if (is_on_cuda()) {
        // PyTorch's error, unless it had the luck of a few elements, or of ones that are all alike.
        double *rough = expected_direction(running, of, update, true);
        const double least = of->gradient == CONSTANT ? 0.04 : count < 100 ? 0.005 : 0;
        allowed = fmax(distance(rough, expected, count), least * size);
        free(rough);
    }
    const double error = distance(direction, expected, count);
    if (!(error <= allowed + 1e-7 * sqrt((double)count))) {
        fail_msg("matrix %d is %g from a direction of size %g, and may be %g", of->number, error,
                 size, allowed);
    }
    free(expected);
}

// Turns the gradient into the update, and the earlier weights into the direction that was taken.
static void check_matrix(const trial *running, matrix *of, double *gradient, double *before)
{
    const int64_t count = of->rows * of->columns;
    double *after = read_weights(running, of);
    if (of->gradient == NO_GRADIENT) {
        assert_memory_equal(after, before, count * sizeof(double));
    } else {
        const double momentum = option(running, of, "momentum");
        const bool nesterov = option(running, of, "nesterov") != 0;
        const double rate = option(running, of, "lr");
        const double decay = 1 - rate * option(running, of, "weight_decay");
        const double adjustment = option(running, of, "match_rms_adamw") != 0
                                      ? 0.2 * sqrt(fmax((double)of->rows, (double)of->columns))
                                      : sqrt(fmax(1, (double)of->rows / (double)of->columns));
        for (int64_t i = 0; i < count; i++) {
            const double fresh = (1 - momentum) * running->clip_factor * gradient[i];
            of->momenta[i] = momentum * of->momenta[i] + fresh;
            gradient[i] = nesterov ? momentum * of->momenta[i] + fresh : of->momenta[i];
            before[i] = (decay * before[i] - after[i]) / (rate * adjustment);
        }
        check_direction(running, of, gradient, before);
    }
    double *momenta = read_state(running, of, "momentum_buffer");
    assert_near(distance(momenta, of->momenta, count), 0,
                1e-6 * distance(of->momenta, NULL, count));
    free(momenta);
    free(after);
}

void trial_step(trial *running)
{
    double *gradients[COUNT_OF(running->matrices)] = {0};
    double *weights[COUNT_OF(running->matrices)] = {0};
    const int count = running->count;
    for (int i = 0; i < count; i++) {
        gradients[i] = make_gradient(running, &running->matrices[i]);
        weights[i] = read_weights(running, &running->matrices[i]);
    }
    for (int i = count - 1; i >= 0; i--) {
        const matrix *of = &running->matrices[i];
        instep_tensor view;
        if (of->gradient != NO_GRADIENT) {
            assert_ok(instep_optimizer_view_gradient(running->optimizer, of->number, &view));
            write_doubles(test_device, gradients[i], view.dtype, view.memory);
            assert_ok(instep_optimizer_gradient_ready(running->optimizer, of->number, NULL));
        }
    }
    assert_ok(instep_optimizer_step(running->optimizer));
    running->clip_factor = statistics_of(running->optimizer).clip_factor;
    for (int i = 0; i < count; i++) {
        check_matrix(running, &running->matrices[i], gradients[i], weights[i]);
        free(gradients[i]);
        free(weights[i]);
    }
}

void trial_commit_and_step(trial *running, int steps)
{
    assert_ok(instep_optimizer_commit(running->optimizer));
    for (int step = 0; step < steps; step++) {
        trial_step(running);
    }
}

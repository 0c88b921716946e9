#include "adafactor/reference.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

plain_tensor plain_create(const instep_parameter *description)
{
    plain_tensor tensor = {
        .count = 1,
        .epsilon = description->dtype == INSTEP_FP64 ? DBL_EPSILON : FLT_EPSILON,
    };
    for (int i = 0; i < description->dims; i++) {
        tensor.count *= description->shape[i];
    }
    if (description->dims >= 2 && tensor.count > 0) {
        tensor.rows = description->shape[description->dims - 2];
        tensor.columns = description->shape[description->dims - 1];
        tensor.matrices = tensor.count / (tensor.rows * tensor.columns);
    }
    tensor.weights = host_array(tensor.count, sizeof(double));
    tensor.variance = host_array(tensor.count, sizeof(double));
    tensor.row_var = host_array(tensor.matrices * tensor.rows, sizeof(double));
    tensor.col_var = host_array(tensor.matrices * tensor.columns, sizeof(double));
    return tensor;
}

void plain_free(plain_tensor *tensor)
{
    free(tensor->weights);
    free(tensor->variance);
    free(tensor->row_var);
    free(tensor->col_var);
}

double setting_or(const setting *settings, const char *name, double fallback)
{
    for (; settings && settings->name; settings++) {
        if (strcmp(settings->name, name) == 0) {
            return settings->value;
        }
    }
    return fallback;
}

static double mean_square(const double *values, int64_t stride, int64_t count)
{
    long double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += (long double)values[i * stride] * values[i * stride];
    }
    return (double)(sum / count);
}

static void estimate_matrix(plain_tensor *tensor, int64_t matrix, double share, double eps1,
                            const double *gradients, double *estimates)
{
    const int64_t rows = tensor->rows;
    const int64_t columns = tensor->columns;
    double *row_var = tensor->row_var + matrix * rows;
    double *col_var = tensor->col_var + matrix * columns;
    long double row_sum = 0;
    for (int64_t r = 0; r < rows; r++) {
        row_var[r] += share * (mean_square(gradients + r * columns, 1, columns) - row_var[r]);
        row_sum += row_var[r];
    }
    for (int64_t c = 0; c < columns; c++) {
        col_var[c] += share * (mean_square(gradients + c, columns, rows) - col_var[c]);
    }
    for (int64_t i = 0; i < rows * columns; i++) {
        estimates[i] =
            row_var[i / columns] * col_var[i % columns] / fmax((double)(row_sum / rows), eps1);
    }
}

void plain_step(plain_tensor *tensor, const setting *settings, const double *gradients)
{
    const double step = ++tensor->steps;
    const double lr = setting_or(settings, "lr", 0.01);
    const double eps1 = setting_or(settings, "eps1", tensor->epsilon);
    const double share = pow(step, setting_or(settings, "beta2_decay", -0.8));
    const double weight_rms = sqrt(mean_square(tensor->weights, 1, tensor->count));
    const double alpha =
        fmax(setting_or(settings, "eps2", 0.001), weight_rms) * fmin(lr, 1 / sqrt(step));

    double *updates = host_array(tensor->count, sizeof(double));
    for (int64_t m = 0; m < tensor->matrices; m++) {
        const int64_t first = m * tensor->rows * tensor->columns;
        estimate_matrix(tensor, m, share, eps1, gradients + first, updates + first);
    }
    const double uphill = setting_or(settings, "maximize", 0) != 0 ? -1 : 1;
    for (int64_t i = 0; i < tensor->count; i++) {
        if (tensor->matrices == 0) {
            tensor->variance[i] += share * (gradients[i] * gradients[i] - tensor->variance[i]);
            updates[i] = tensor->variance[i];
        }
        updates[i] = uphill * gradients[i] / sqrt(fmax(updates[i], eps1 * eps1));
    }

    const double update_rms = sqrt(mean_square(updates, 1, tensor->count));
    const double rate = alpha / fmax(1, update_rms / setting_or(settings, "d", 1));
    const double decay = 1 - lr * setting_or(settings, "weight_decay", 0);
    for (int64_t i = 0; i < tensor->count; i++) {
        tensor->weights[i] = decay * tensor->weights[i] - rate * updates[i];
    }
    free(updates);
}

#include "shampoo/reference.h"

#include "support/checks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static double *matrix_of_zeros(int rows, int columns)
{
    return host_array((int64_t)rows * columns, sizeof(double));
}

static void replace(double **array, double *newer)
{
    free(*array);
    *array = newer;
}

void plain_allocate(plain_tensor *tensor)
{
    tensor->weights = matrix_of_zeros(tensor->sizes[0], tensor->sizes[1]);
    tensor->mean = matrix_of_zeros(tensor->sizes[0], tensor->sizes[1]);
    tensor->mean_square = matrix_of_zeros(tensor->sizes[0], tensor->sizes[1]);
    for (int side = 0; side < 2; side++) {
        const int n = tensor->has_side[side] ? tensor->sizes[side] : 0;
        tensor->factors[side] = matrix_of_zeros(n, n);
        tensor->transforms[side] = matrix_of_zeros(n, n);
    }
}

void plain_free(plain_tensor *tensor)
{
    free(tensor->weights);
    free(tensor->mean);
    free(tensor->mean_square);
    for (int side = 0; side < 2; side++) {
        free(tensor->factors[side]);
        free(tensor->transforms[side]);
    }
}

// ---- Linear algebra

double *plain_product(int m, int k, int n, const double *a, bool flips_a, const double *b,
                      bool flips_b)
{
    double *c = matrix_of_zeros(m, n);
    for (int i = 0; i < m; i++) {
        for (int l = 0; l < k; l++) {
            for (int j = 0; j < n; j++) {
                c[i * n + j] +=
                    a[flips_a ? l * m + i : i * k + l] * b[flips_b ? j * k + l : l * n + j];
            }
        }
    }
    return c;
}

static void rotate(int n, double *x, double *y, int stride, double angle)
{
    const double cosine = cos(angle);
    const double sine = sin(angle);
    for (int i = 0; i < n * stride; i += stride) {
        const double old = x[i];
        x[i] = cosine * old - sine * y[i];
        y[i] = sine * old + cosine * y[i];
    }
}

// By Jacobi's rotations. Returns the eigenvectors, and leaves their values on the diagonal.
static double *eigenvectors(int n, double *a)
{
    double *vectors = matrix_of_zeros(n, n);
    double trace = 0;
    for (int i = 0; i < n; i++) {
        vectors[i * n + i] = 1;
        trace += a[i * n + i];
    }
    for (int turned = 1; turned > 0;) {
        turned = 0;
        for (int p = 0; p < n; p++) {
            for (int q = p + 1; q < n; q++) {
                if (fabs(a[p * n + q]) > 1e-14 * trace) {
                    const double angle = atan(2 * a[p * n + q] / (a[q * n + q] - a[p * n + p])) / 2;
                    rotate(n, a + p, a + q, n, angle);
                    rotate(n, &a[p * (size_t)n], &a[q * (size_t)n], 1, angle);
                    rotate(n, vectors + p, vectors + q, n, angle);
                    turned++;
                }
            }
        }
    }
    return vectors;
}

// By Gram and Schmidt, for columns that are independent.
static void orthonormalize(int n, double *a)
{
    for (int j = 0; j < n; j++) {
        for (int earlier = 0; earlier <= j; earlier++) {
            double dot = 0;
            for (int i = 0; i < n; i++) {
                dot += a[i * n + j] * a[i * n + earlier];
            }
            for (int i = 0; i < n; i++) {
                a[i * n + j] = earlier < j ? a[i * n + j] - dot * a[i * n + earlier]
                                           : a[i * n + j] / sqrt(dot);
            }
        }
    }
}

// A' x B, or on the way back A x B'. A side without a transform has the identity.
static double *sandwich(const plain_tensor *tensor, const double *x, bool goes_back)
{
    const int m = tensor->sizes[0];
    const int n = tensor->sizes[1];
    double *result = memcpy(matrix_of_zeros(m, n), x, sizeof *x * m * n);
    if (tensor->has_side[0]) {
        replace(&result, plain_product(m, m, n, tensor->transforms[0], !goes_back, result, false));
    }
    if (tensor->has_side[1]) {
        replace(&result, plain_product(m, n, n, result, false, tensor->transforms[1], goes_back));
    }
    return result;
}

// ---- The rules

static void update_factor(double beta, plain_tensor *tensor, int side, const double *gradient)
{
    const int n = tensor->sizes[side];
    double *outer = plain_product(n, tensor->sizes[!side], n, gradient, side, gradient, !side);
    for (int i = 0; i < n * n; i++) {
        tensor->factors[side][i] =
            beta * tensor->factors[side][i] + (beta < 1 ? 1 - beta : 1) * outer[i];
    }
    free(outer);
}

static void find_inverse_root(const plain_options *options, plain_tensor *tensor, int side)
{
    const int n = tensor->sizes[side];
    const double bias = options->factor_beta < 1 ? 1 - pow(options->factor_beta, tensor->steps) : 1;
    double *values = memcpy(matrix_of_zeros(n, n), tensor->factors[side], sizeof *values * n * n);
    double *vectors = eigenvectors(n, values);
    double largest = 0;
    for (int i = 0; i < n; i++) {
        largest = fmax(largest, values[i * n + i]);
    }
    double *scaled = matrix_of_zeros(n, n);
    for (int i = 0; i < n * n; i++) {
        const double value = fmax(values[i % n * (size_t)(n + 1)], 1e-6 * largest) / bias;
        scaled[i] =
            vectors[i] * pow(value + options->factor_eps, tensor->has_side[!side] ? -0.25 : -0.5);
    }
    replace(&tensor->transforms[side], plain_product(n, n, n, scaled, false, vectors, true));
    free(scaled);
    free(vectors);
    free(values);
}

static double *shampoo_change(const plain_options *options, plain_tensor *tensor,
                              const double *gradient)
{
    const int step = tensor->steps;
    const int start = options->start ? options->start : options->frequency;
    for (int side = 0; side < 2; side++) {
        if (tensor->has_side[side]) {
            update_factor(options->factor_beta, tensor, side, gradient);
        }
        if (tensor->has_side[side] && step >= start &&
            (step == start || step % options->frequency == 0)) {
            find_inverse_root(options, tensor, side);
        }
    }
    const int count = tensor->sizes[0] * tensor->sizes[1];
    double *change = sandwich(tensor, tensor->mean, false);
    const bool is_adams = step < start || !(tensor->has_side[0] || tensor->has_side[1]);
    double squares[2] = {0};
    for (int i = 0; i < count; i++) {
        tensor->mean_square[i] +=
            (1 - options->adam_beta2) * (pow(gradient[i], 2) - tensor->mean_square[i]);
        const double root = sqrt(tensor->mean_square[i] / (1 - pow(options->adam_beta2, step)));
        const double adams =
            tensor->mean[i] / (1 - pow(options->beta1, step)) / (root + options->adam_eps);
        change[i] = is_adams ? adams : change[i];
        squares[0] += adams * adams;
        squares[1] += change[i] * change[i];
    }
    for (int i = 0; i < count; i++) {
        change[i] =
            change[i] * sqrt(squares[0] / squares[1]) + options->weight_decay * tensor->weights[i];
    }
    return change;
}

// Takes each line of `array` along an axis from the place that `order` gives.
static void reorder(double **array, const int sizes[2], int axis, const int *order)
{
    double *sorted = matrix_of_zeros(sizes[0], sizes[1]);
    for (int i = 0; i < sizes[0]; i++) {
        for (int j = 0; j < sizes[1]; j++) {
            sorted[i * sizes[1] + j] =
                (*array)[axis ? i * sizes[1] + order[j] : order[i] * sizes[1] + j];
        }
    }
    replace(array, sorted);
}

static void iterate_basis(plain_tensor *tensor, int side)
{
    const int n = tensor->sizes[side];
    double *power =
        plain_product(n, n, n, tensor->factors[side], false, tensor->transforms[side], false);
    double *estimates = plain_product(n, n, n, tensor->transforms[side], true, power, false);
    int *order = host_array(n, sizeof *order);
    for (int i = 0; i < n; i++) {
        int at = i;
        for (; at > 0 && estimates[order[at - 1] * (n + 1L)] < estimates[i * (n + 1L)]; at--) {
            order[at] = order[at - 1];
        }
        order[at] = i;
    }
    reorder(&tensor->mean_square, tensor->sizes, side, order);
    reorder(&power, (int[]){n, n}, 1, order);
    orthonormalize(n, power);
    replace(&tensor->transforms[side], power);
    free(order);
    free(estimates);
}

static double *soap_change(const plain_options *options, plain_tensor *tensor,
                           const double *gradient)
{
    const int step = tensor->steps - 1;
    const int count = tensor->sizes[0] * tensor->sizes[1];
    const double correction = options->corrects_bias ? sqrt(1 - pow(options->adam_beta2, step)) /
                                                           (1 - pow(options->beta1, step))
                                                     : 1;
    double *rotated = sandwich(tensor, gradient, false);
    double *adams = sandwich(tensor, tensor->mean, false);
    for (int i = 0; i < count; i++) {
        tensor->mean_square[i] +=
            (1 - options->adam_beta2) * (pow(rotated[i], 2) - tensor->mean_square[i]);
        adams[i] *= correction / (sqrt(tensor->mean_square[i]) + options->adam_eps);
    }
    double *change = sandwich(tensor, adams, true);
    for (int i = 0; i < count; i++) {
        change[i] += options->weight_decay * (tensor->weights[i] - options->lr * change[i]);
    }
    for (int side = 0; side < 2; side++) {
        if (tensor->has_side[side]) {
            update_factor(options->factor_beta, tensor, side, gradient);
        }
        if (tensor->has_side[side] && step % options->frequency == 0) {
            iterate_basis(tensor, side);
        }
    }
    free(adams);
    free(rotated);
    return change;
}

static void start_soap(const plain_options *options, plain_tensor *tensor, const double *gradient)
{
    for (int side = 0; side < 2; side++) {
        if (tensor->has_side[side]) {
            const int n = tensor->sizes[side];
            update_factor(options->factor_beta, tensor, side, gradient);
            memcpy(tensor->transforms[side], tensor->factors[side], sizeof(double) * n * n);
            replace(&tensor->transforms[side], eigenvectors(n, tensor->transforms[side]));
        }
    }
}

void plain_step(const plain_options *options, plain_tensor *tensor, const double *gradient)
{
    if (++tensor->steps == 1 && options->is_soap) {
        start_soap(options, tensor, gradient);
        return;
    }
    const int count = tensor->sizes[0] * tensor->sizes[1];
    double *downhill = matrix_of_zeros(count, 1);
    for (int i = 0; i < count; i++) {
        downhill[i] = options->maximize ? -gradient[i] : gradient[i];
        tensor->mean[i] += (1 - options->beta1) * (downhill[i] - tensor->mean[i]);
    }
    double *change = (options->is_soap ? soap_change : shampoo_change)(options, tensor, downhill);
    for (int i = 0; i < count; i++) {
        tensor->weights[i] -= options->lr * change[i];
    }
    free(change);
    free(downhill);
}

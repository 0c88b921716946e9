#include "optimizer/reference/family.h"

void apply_decay(const reference_group *group, reference_tensor *tensor, decay_kind kind)
{
    const double lr = reference_get(group, "lr");
    const double decay = reference_get(group, "weight_decay");
    double *weights = reference_use(tensor, "master");
    for (int64_t i = 0; i < tensor->count; i++) {
        if (kind == DECAY_DECOUPLED) {
            weights[i] -= lr * decay * weights[i];
        } else {
            tensor->gradient[i] += decay * weights[i];
        }
    }
}

double *follow_gradient(reference_tensor *tensor, const char *array, double beta)
{
    double *mean = reference_use(tensor, array);
    for (int64_t i = 0; i < tensor->count; i++) {
        mean[i] = beta * mean[i] + (1 - beta) * tensor->gradient[i];
    }
    return mean;
}

double *follow_square(reference_tensor *tensor, const char *array, double beta)
{
    double *square = reference_use(tensor, array);
    for (int64_t i = 0; i < tensor->count; i++) {
        square[i] = beta * square[i] + (1 - beta) * tensor->gradient[i] * tensor->gradient[i];
    }
    return square;
}

double *keep_largest(reference_tensor *tensor, const double *square)
{
    double *largest = reference_use(tensor, "max_exp_avg_sq");
    for (int64_t i = 0; i < tensor->count; i++) {
        largest[i] = fmax(largest[i], square[i]);
    }
    return largest;
}

double bias_correction(const reference_tensor *tensor, double beta)
{
    return 1 - pow(beta, (double)tensor->steps);
}

double vector_norm(const double *values, int64_t count)
{
    long double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        squares += values[i] * values[i];
    }
    return sqrt((double)squares);
}

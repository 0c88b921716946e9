#include "optimizer/reference.h"

#include "support/harness.h"

#include <math.h>

static bool is_on(const reference_group *group, const char *option)
{
    return reference_get(group, option) != 0;
}

// How most rules begin: the gradient is negated to maximize, and then the decay is applied.
static void maximize_and_decay(const reference_group *group, reference_tensor *tensor,
                               bool decoupled)
{
    const double sign = is_on(group, "maximize") ? -1 : 1;
    const double lr = reference_get(group, "lr");
    const double decay = reference_get(group, "weight_decay");
    double *weights = reference_use(tensor, "master");
    for (int64_t i = 0; i < tensor->count; i++) {
        tensor->gradient[i] *= sign;
        if (decoupled) {
            weights[i] -= lr * decay * weights[i];
        } else {
            tensor->gradient[i] += decay * weights[i];
        }
    }
}

static void apply_momentum(const reference_group *group, reference_tensor *tensor)
{
    const double momentum = reference_get(group, "momentum");
    const double dampening = reference_get(group, "dampening");
    const bool nesterov = is_on(group, "nesterov");
    const bool first = !reference_has(tensor, "momentum_buffer");
    double *buffer = reference_use(tensor, "momentum_buffer");
    for (int64_t i = 0; i < tensor->count; i++) {
        const double gradient = tensor->gradient[i];
        buffer[i] = first ? gradient : momentum * buffer[i] + (1 - dampening) * gradient;
        tensor->gradient[i] = nesterov ? gradient + momentum * buffer[i] : buffer[i];
    }
}

static void sgd(const reference_group *group, reference_tensor *tensor)
{
    maximize_and_decay(group, tensor, false);
    if (is_on(group, "momentum")) {
        apply_momentum(group, tensor);
    }
    const double lr = reference_get(group, "lr");
    double *weights = reference_use(tensor, "master");
    for (int64_t i = 0; i < tensor->count; i++) {
        weights[i] -= lr * tensor->gradient[i];
    }
}

static bool sgd_accepts(const reference_group *group)
{
    return !is_on(group, "nesterov") || (is_on(group, "momentum") && !is_on(group, "dampening"));
}

static void adam(const reference_group *group, reference_tensor *tensor)
{
    maximize_and_decay(group, tensor, is_on(group, "decoupled_weight_decay"));
    const double lr = reference_get(group, "lr");
    const double eps = reference_get(group, "eps");
    const double beta1 = reference_get(group, "beta1");
    const double beta2 = reference_get(group, "beta2");
    const double correction1 = 1 - pow(beta1, (double)tensor->steps);
    const double correction2 = 1 - pow(beta2, (double)tensor->steps);
    double *weights = reference_use(tensor, "master");
    double *mean = reference_use(tensor, "exp_avg");
    double *square = reference_use(tensor, "exp_avg_sq");
    double *largest = is_on(group, "amsgrad") ? reference_use(tensor, "max_exp_avg_sq") : NULL;
    for (int64_t i = 0; i < tensor->count; i++) {
        const double gradient = tensor->gradient[i];
        mean[i] = beta1 * mean[i] + (1 - beta1) * gradient;
        square[i] = beta2 * square[i] + (1 - beta2) * gradient * gradient;
        if (largest) {
            largest[i] = fmax(largest[i], square[i]);
        }
        const double root = sqrt((largest ? largest[i] : square[i]) / correction2);
        weights[i] -= lr * (mean[i] / correction1) / (root + eps);
    }
}

// The choices of eps are large. With the default, an element whose gradient and decay happen to
// cancel would turn fp32's rounding into a whole step.
// clang-format off
#define ADAM_OPTIONS(default_decay, default_decoupled) {                                           \
    {"lr",                     1e-3,              {0.1, 0.05, 0.02, 0.01},  false},                \
    {"beta1",                  0.9,               {0.9, 0.9, 0.3, 0},       false},                \
    {"beta2",                  0.999,             {0.999, 0.999, 0.9, 0.5}, false},                \
    {"eps",                    1e-8,              {0.1, 0.01, 0.01, 0.003}, false},                \
    {"weight_decay",           default_decay,     {0, 0.01, 0.1, 0.1},      false},                \
    {"decoupled_weight_decay", default_decoupled, {0, 0, 1, 1},             false},                \
    {"amsgrad",                0,                 {0, 0, 1, 1},             true},                 \
    {"maximize",               0,                 {0, 0, 0, 1},             false}}

const reference_rule reference_rules[] = {
    {"sgd", sgd, sgd_accepts, {
        {"lr",           1e-3, {0.1, 0.05, 0.02, 0.01}, false},
        {"momentum",     0,    {0, 0, 0.5, 0.9},        true},
        {"dampening",    0,    {0, 0, 0.1, 0.6},        false},
        {"weight_decay", 0,    {0, 0, 0.01, 0.1},       false},
        {"nesterov",     0,    {0, 0, 1, 1},            false},
        {"maximize",     0,    {0, 0, 0, 1},            false}}},
    {"adam", adam, NULL, ADAM_OPTIONS(0, 0)},
    {"adamw", adam, NULL, ADAM_OPTIONS(0.01, 1)},
};
// clang-format on

const int reference_rule_count = COUNT_OF(reference_rules);

// Rules that divide the gradient by a root of its squares: Adagrad, Adadelta and RMSprop.
#include "optimizer/reference/family.h"

// ---- Adagrad

static void adagrad(const reference_group *group, reference_tensor *tensor)
{
    const double slowing = 1 + (double)(tensor->steps - 1) * reference_get(group, "lr_decay");
    const double rate = reference_get(group, "lr") / slowing;
    const double eps = reference_get(group, "eps");
    const double start = tensor->steps == 1 ? reference_get(group, "initial_accumulator_value") : 0;
    apply_decay(group, tensor, DECAY_IN_GRADIENT);
    double *weights = reference_use(tensor, "master");
    double *sum = reference_use(tensor, "sum");
    for (int64_t i = 0; i < tensor->count; i++) {
        sum[i] += start + tensor->gradient[i] * tensor->gradient[i];
        weights[i] -= rate * tensor->gradient[i] / (sqrt(sum[i]) + eps);
    }
}

// clang-format off
static const rule_option adagrad_options[] = {
    {"lr",                        1e-2,  {0.1, 0.05, 0.02, 0.01},  false},
    {"lr_decay",                  0,     {0.1, 0, 1, 0},           false},
    {"weight_decay",              0,     {0, 0.1, 0.01, 0},        false},
    {"initial_accumulator_value", 0,     {0, 0.1, 2, 0},           false},
    {"eps",                       1e-10, {0.1, 0.01, 0.01, 0.003}, false},
    {0}};
// clang-format on

const reference_rule adagrad_reference = {"adagrad", adagrad, .options = adagrad_options};

// ---- Adadelta

static void adadelta(const reference_group *group, reference_tensor *tensor)
{
    const double lr = reference_get(group, "lr");
    const double rho = reference_get(group, "rho");
    const double eps = reference_get(group, "eps");
    apply_decay(group, tensor, DECAY_IN_GRADIENT);
    double *weights = reference_use(tensor, "master");
    const double *square = follow_square(tensor, "square_avg", rho);
    double *moves = reference_use(tensor, "acc_delta");
    for (int64_t i = 0; i < tensor->count; i++) {
        const double move = tensor->gradient[i] * sqrt((moves[i] + eps) / (square[i] + eps));
        moves[i] = rho * moves[i] + (1 - rho) * move * move;
        weights[i] -= lr * move;
    }
}

// clang-format off
static const rule_option adadelta_options[] = {
    {"lr",           1,    {1, 0.5, 0.1, 2},         false},
    {"rho",          0.9,  {0.5, 0.99, 0.9, 0},      false},
    {"eps",          1e-6, {1e-3, 1e-4, 0.01, 1e-4}, false},
    {"weight_decay", 0,    {0, 0.1, 0.01, 0},        false},
    {0}};
// clang-format on

const reference_rule adadelta_reference = {"adadelta", adadelta, .options = adadelta_options};

// ---- RMSprop

static void rmsprop(const reference_group *group, reference_tensor *tensor)
{
    const double lr = reference_get(group, "lr");
    const double alpha = reference_get(group, "alpha");
    const double eps = reference_get(group, "eps");
    const double momentum = reference_get(group, "momentum");
    const bool centered = reference_is_on(group, "centered");
    apply_decay(group, tensor, DECAY_IN_GRADIENT);
    double *weights = reference_use(tensor, "master");
    const double *square = follow_square(tensor, "square_avg", alpha);
    double *buffer = momentum > 0 ? reference_use(tensor, "momentum_buffer") : NULL;
    const double *mean = centered ? follow_gradient(tensor, "grad_avg", alpha) : NULL;
    for (int64_t i = 0; i < tensor->count; i++) {
        const double variance = square[i] - (mean ? mean[i] * mean[i] : 0);
        double move = tensor->gradient[i] / (sqrt(variance) + eps);
        if (buffer) {
            move = buffer[i] = momentum * buffer[i] + move;
        }
        weights[i] -= lr * move;
    }
}

// clang-format off
static const rule_option rmsprop_options[] = {
    {"lr",           1e-2, {0.02, 0.005, 0.02, 0.01}, false},
    {"alpha",        0.99, {0.9, 0.99, 0.8, 0.95},    false},
    {"eps",          1e-8, {0.1, 0.01, 0.03, 0.01},   false},
    {"weight_decay", 0,    {0, 0.1, 0.01, 0},         false},
    {"momentum",     0,    {0.9, 0.5, 0, 0},          true},
    {"centered",     0,    {1, 0, 1, 0},              true},
    {0}};
// clang-format on

const reference_rule rmsprop_reference = {"rmsprop", rmsprop, .options = rmsprop_options};

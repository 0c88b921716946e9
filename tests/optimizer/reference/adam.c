// Adam and its kin in torch.optim: AdamW, Adamax, NAdam and RAdam; and Ranger.
#include "optimizer/reference/family.h"

typedef struct moments {
    double *weights;
    const double *mean;
    const double *square;
    double mean_correction;
    double square_correction;
} moments;

static moments decay_and_follow(const reference_group *group, reference_tensor *tensor)
{
    const bool decoupled = reference_is_on(group, "decoupled_weight_decay");
    const double beta1 = reference_get(group, "beta1");
    const double beta2 = reference_get(group, "beta2");
    apply_decay(group, tensor, decoupled ? DECAY_DECOUPLED : DECAY_IN_GRADIENT);
    moments now = {.weights = reference_use(tensor, "master"),
                   .mean_correction = bias_correction(tensor, beta1),
                   .square_correction = bias_correction(tensor, beta2)};
    now.mean = follow_gradient(tensor, "exp_avg", beta1);
    now.square = follow_square(tensor, "exp_avg_sq", beta2);
    return now;
}

// ---- Adam and AdamW

static void adam(const reference_group *group, reference_tensor *tensor)
{
    const double lr = reference_get(group, "lr");
    const double eps = reference_get(group, "eps");
    moments now = decay_and_follow(group, tensor);
    if (reference_is_on(group, "amsgrad")) {
        now.square = keep_largest(tensor, now.square);
    }
    for (int64_t i = 0; i < tensor->count; i++) {
        const double root = sqrt(now.square[i] / now.square_correction);
        now.weights[i] -= lr * (now.mean[i] / now.mean_correction) / (root + eps);
    }
}

// clang-format off
static const rule_option adam_options[] = {
    {"lr",                     1e-3,  {0.1, 0.05, 0.02, 0.01},  false},
    {"beta1",                  0.9,   {0.9, 0.9, 0.3, 0},       false},
    {"beta2",                  0.999, {0.5, 0.999, 0.9, 0.999}, false},
    {"eps",                    1e-8,  {0.1, 0.01, 0.01, 0.003}, false},
    {"weight_decay",           0,     {0.1, 0.1, 0.01, 0},      false},
    {"decoupled_weight_decay", 0,     {0, 1, 1, 0},             false},
    {"amsgrad",                0,     {1, 0, 1, 0},             true},
    {0}};
// clang-format on

static const setting adamw_defaults[] = {
    {"weight_decay", 0.01}, {"decoupled_weight_decay", 1}, {0}};

const reference_rule adam_reference = {"adam", adam, .options = adam_options};
const reference_rule adamw_reference = {"adamw", adam, adam_options, .defaults = adamw_defaults};

// ---- Adamax

static void adamax(const reference_group *group, reference_tensor *tensor)
{
    const double beta1 = reference_get(group, "beta1");
    const double beta2 = reference_get(group, "beta2");
    const double eps = reference_get(group, "eps");
    const double rate = reference_get(group, "lr") / bias_correction(tensor, beta1);
    apply_decay(group, tensor, DECAY_IN_GRADIENT);
    double *weights = reference_use(tensor, "master");
    const double *mean = follow_gradient(tensor, "exp_avg", beta1);
    double *largest = reference_use(tensor, "exp_inf");
    for (int64_t i = 0; i < tensor->count; i++) {
        largest[i] = fmax(beta2 * largest[i], fabs(tensor->gradient[i]) + eps);
        weights[i] -= rate * mean[i] / largest[i];
    }
}

// clang-format off
static const rule_option adamax_options[] = {
    {"lr",           2e-3,  {0.1, 0.05, 0.02, 0.01},  false},
    {"beta1",        0.9,   {0.6, 0.9, 0.3, 0},       false},
    {"beta2",        0.999, {0.5, 0.999, 0.9, 0.99},  false},
    {"eps",          1e-8,  {0.1, 0.01, 0.01, 0.003}, false},
    {"weight_decay", 0,     {0, 0.1, 0.01, 0},        false},
    {0}};
// clang-format on

const reference_rule adamax_reference = {"adamax", adamax, .options = adamax_options};

// ---- NAdam

static double nadam_momentum(const reference_group *group, int64_t step)
{
    const double fading = pow(0.96, (double)step * reference_get(group, "momentum_decay"));
    return reference_get(group, "beta1") * (1 - fading / 2);
}

static void nadam(const reference_group *group, reference_tensor *tensor)
{
    const double lr = reference_get(group, "lr");
    const double eps = reference_get(group, "eps");
    const double mu = nadam_momentum(group, tensor->steps);
    const double next_mu = nadam_momentum(group, tensor->steps + 1);
    const double product = mu * (tensor->steps == 1 ? 1 : tensor->carried[0]);
    tensor->carried[0] = product;
    const moments now = decay_and_follow(group, tensor);
    for (int64_t i = 0; i < tensor->count; i++) {
        const double ahead = next_mu * now.mean[i] / (1 - product * next_mu) +
                             (1 - mu) * tensor->gradient[i] / (1 - product);
        now.weights[i] -= lr * ahead / (sqrt(now.square[i] / now.square_correction) + eps);
    }
}

// clang-format off
static const rule_option nadam_options[] = {
    {"lr",                     2e-3,  {0.1, 0.05, 0.02, 0.01},  false},
    {"beta1",                  0.9,   {0.9, 0.8, 0.3, 0},       false},
    {"beta2",                  0.999, {0.5, 0.999, 0.9, 0.999}, false},
    {"eps",                    1e-8,  {0.1, 0.01, 0.01, 0.003}, false},
    {"weight_decay",           0,     {0.1, 0.1, 0.01, 0},      false},
    {"momentum_decay",         4e-3,  {2, 0.004, 0, 0.5},       false},
    {"decoupled_weight_decay", 0,     {0, 1, 1, 0},             false},
    {0}};
// clang-format on

const reference_rule nadam_reference = {"nadam", nadam, .options = nadam_options};

// ---- RAdam and Ranger

static void radam(const reference_group *group, reference_tensor *tensor)
{
    const double lr = reference_get(group, "lr");
    const double eps = reference_get(group, "eps");
    const double beta2 = reference_get(group, "beta2");
    const double step = (double)tensor->steps;
    const moments now = decay_and_follow(group, tensor);
    const double limit = 2 / (1 - beta2) - 1;
    const double rho = limit - 2 * step * pow(beta2, step) / now.square_correction;
    for (int64_t i = 0; i < tensor->count; i++) {
        double move = lr * now.mean[i] / now.mean_correction;
        if (rho > 5) {
            move *= sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho));
            move *= sqrt(now.square_correction) / (sqrt(now.square[i]) + eps);
        }
        now.weights[i] -= move;
    }
}

// It rectifies from the sixth step on; with a beta2 of 0.5, never.
// clang-format off
static const rule_option radam_options[] = {
    {"lr",                     1e-3,  {0.1, 0.05, 0.02, 0.01},  false},
    {"beta1",                  0.9,   {0.9, 0.8, 0.3, 0},       false},
    {"beta2",                  0.999, {0.9, 0.999, 0.5, 0.99},  false},
    {"eps",                    1e-8,  {0.1, 0.01, 0.01, 0.003}, false},
    {"weight_decay",           0,     {0.1, 0.1, 0.01, 0},      false},
    {"decoupled_weight_decay", 0,     {0, 1, 1, 0},             false},
    {0}};
// clang-format on

static const setting ranger_defaults[] = {
    {"beta1", 0.95}, {"eps", 1e-5}, {"decoupled_weight_decay", 1}, {"lookahead_steps", 6}, {0}};

const reference_rule radam_reference = {"radam", radam, .options = radam_options};
const reference_rule ranger_reference = {"ranger", radam, radam_options,
                                         .defaults = ranger_defaults};

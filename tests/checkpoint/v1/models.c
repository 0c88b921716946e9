#include "checkpoint/v1/models.h"

static const model_group groups[] = {
    {"adamw",
     {{"lr", 0.05}, {"lookahead_steps", 3}, {"ema_decay", 0.8}},
     "warmup(2) then callback(wobble)"},
    {"sgd",
     {{"lr", 0.125}, {"momentum", 0.5}, {"dampening", 0.25}},
     "plateau(factor=0.5, patience=1, cooldown=1) * cosine(99)"},
    {"adam", {{"amsgrad", 1}, {"beta2", 0.5}}},
    {"adafactor", {{"lr", 0.02}}},
    {"muon", {{"lr", 0.02}}},
    {"sparse_adam", {{"lr", 0.1}}},
    {"adamax", {{"lr", 0.01}}},
    {"nadam", {{"momentum_decay", 0.5}}},
    {"radam", {{"beta2", 0.9}}},
    {"rmsprop", {{"momentum", 0.5}, {"centered", 1}}},
    {"adagrad", {{"lr_decay", 0.1}}},
    {"adadelta", {{"rho", 0.5}}},
    {"rprop", {{"eta_plus", 1.5}}},
    {"asgd", {{"t0", 2}, {"lambd", 0.1}}},
    {"lion", {{"lr", 0.01}}},
    {"lamb", {{"lr", 0.01}}},
    {"lars", {{"trust_coefficient", 0.1}}},
    {"adabound", {{"amsbound", 1}, {"gamma", 0.5}}, "exponential(0.8)"},
    {"ademamix", {{"beta3_warmup", 9}, {"alpha_warmup", 7}}},
    {"adamw_schedulefree", {{"warmup_steps", 2}}, "exponential(0.8)"},
    {"ranger", {{"lr", 0.01}}},
};

static const model_tensor tensors[] = {
    // It is alone in its bucket, so each of the three shards has a piece.
    {"cut", 14, 2, {3, 689}, {INSTEP_BF16, INSTEP_MASTER_24_BIT, INSTEP_STATE_8_BIT}},
    {"embedding", 0, 2, {5, 7}, {INSTEP_BF16}, .second_name = "head"},
    {"frozen", 0, 1, {9}, {INSTEP_FP16}, .frozen = true},
    {"empty", 0, 2, {3, 0}, {INSTEP_BF16}},
    {"late", 0, 1, {3}, {INSTEP_BF16}, .first_gradient = 6},
    {"\"scalar\"/层", 1, 0, .held = {INSTEP_FP32}},
    {"adam", 2, 1, {17}, {INSTEP_FP16, INSTEP_MASTER_EXACT, INSTEP_STATE_8_BIT}},
    {"adafactor", 3, 3, {2, 3, 4}, {INSTEP_FP32}},
    {"adafactor's vector", 3, 1, {5}, {INSTEP_FP32}},
    {"muon", 4, 2, {4, 6}, {INSTEP_FP32}},
    {"sparse_adam", 5, 2, {9, 2}, {INSTEP_FP32}},
    {"adamax", 6, 1, {5}, {INSTEP_FP16, INSTEP_MASTER_24_BIT, INSTEP_STATE_BF16}},
    {"nadam", 7, 1, {5}, {INSTEP_FP64}},
    {"radam", 8, 1, {5}, {INSTEP_BF16, INSTEP_MASTER_NONE}},
    {"rmsprop", 9, 1, {5}},
    {"adagrad", 10, 1, {5}, {INSTEP_FP16, INSTEP_MASTER_NONE}},
    {"adadelta", 11, 1, {5}},
    {"rprop", 12, 1, {5}},
    {"asgd", 13, 1, {5}},
    {"lamb", 15, 1, {5}},
    {"lars", 16, 1, {5}},
    {"adabound", 17, 1, {5}},
    {"ademamix", 18, 1, {5}},
    {"adamw_schedulefree", 19, 1, {5}},
    {"ranger", 20, 1, {5}},
};

// The limit on the norm is never reached, so the first few tensors can go on without the rest.
static model main_model(void)
{
    model net = {.settings = {{"loss_scaling", 1},
                              {"init_scale", 4},
                              {"growth_interval", 3},
                              {"max_grad_norm", 1e6}},
                 .clipping_schedule = "linear(1, 0.1, 20)",
                 .spoiled_steps = 1 << 2};
    for (int g = 0; g < COUNT_OF(groups); g++) {
        net.groups[g] = groups[g];
    }
    for (int t = 0; t < COUNT_OF(tensors); t++) {
        net.tensors[t] = tensors[t];
    }
    return net;
}

static const model wrapped_history = {
    .groups = {{"lbfgs", {{"lr", 0.25}, {"max_iter", 1}, {"history_size", 3}}}},
    .tensors = {{"matrix", 0, 2, {3, 7}, {INSTEP_FP64}}, {"bias", 0, 1, {7}, {INSTEP_FP32}}},
    .needs_closure = true,
};

const char *v1_name(int index)
{
    return index == 0 ? "main" : "lbfgs";
}

model v1_model(int index)
{
    return index == 0 ? main_model() : wrapped_history;
}

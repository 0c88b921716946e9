#include "checkpoint/model.h"

#include "checkpoint/text.h"
#include "support/webgpu.h"

#include <string.h>

int group_count(const model *net)
{
    int count = 0;
    while (net->groups[count].rule) {
        count++;
    }
    return count;
}

int tensor_count(const model *net)
{
    int count = 0;
    while (net->tensors[count].name) {
        count++;
    }
    return count;
}

int64_t elements_in(const model_tensor *tensor)
{
    int64_t elements = 1;
    for (int d = 0; d < tensor->dims; d++) {
        elements *= tensor->shape[d];
    }
    return elements;
}

static void append(model *net, model_tensor tensor)
{
    assert_in_range(tensor_count(net), 0, MOST_TENSORS - 2);
    net->tensors[tensor_count(net)] = tensor;
}

model plain_model(void)
{
    return (model){
        .groups = {{"adam", {{"lr", 0.1}, {"beta1", 0.75}}, .schedule = "cosine(50)"}},
        .tensors = {{"first", 0, 2, {50, 61}, {INSTEP_FP32}},
                    {"second", 0, 1, {3100}, {INSTEP_FP32}},
                    {"third", 0, 1, {2900}, {INSTEP_BF16}}},
    };
}

model eventful_model(void)
{
    const number_formats narrow = {INSTEP_BF16, INSTEP_MASTER_24_BIT, INSTEP_STATE_8_BIT};
    return (model){
        .groups =
            {{"adamw",
              {{"lr", 0.05}, {"lookahead_steps", 3}, {"lookahead_alpha", 0.25}, {"ema_decay", 0.8}},
              "warmup(2) then callback(wobble)"},
             {"sgd",
              {{"lr", 0.125}, {"momentum", 0.5}, {"dampening", 0.25}},
              "plateau(factor=0.5, patience=2, cooldown=1) * cosine(99)"}},
        .tensors = {{"embedding", 0, 2, {61, 83}, narrow, .second_name = "head"},
                    {"frozen", 0, 1, {2500}, narrow, .frozen = true},
                    {"empty", 0, 2, {3, 0}, narrow},
                    {"late", 0, 1, {1100}, narrow, .first_gradient = 5},
                    {"matrix", 1, 3, {7, 11, 55}, {INSTEP_FP32}},
                    {"scalar", 1, 0, .held = {INSTEP_FP32}},
                    {"idle", 1, 1, {1500}, .first_gradient = NO_GRADIENT},
                    {"later", 1, 1, {17}, .first_gradient = 7}},
        .settings = {{"loss_scaling", 1},
                     {"init_scale", 4},
                     {"growth_interval", 3},
                     {"growth_factor", 1.5},
                     {"max_grad_norm", 20}},
        .clipping_schedule = "linear(1, 0.1, 20)",
        // Legs of two steps end after a skip, between two, and some way into the scale's interval.
        .spoiled_steps = 1 << 3 | 1 << 9 | 1 << 10,
    };
}

model model_of_every_rule(number_formats held)
{
    model net = {.groups = {
                     {"adafactor", {{"ema_decay", 0.5}}},
                     {"sparse_adam", {{"lr", 0.1}}},
                     {"rmsprop", {{"momentum", 0.5}, {"centered", !held.state}}},
                     {"sgd", {{"lr", 0.1}, {"momentum", 0.5}, {"dampening", 0.5}}},
                     {"adam", {{"amsgrad", 1}, {"beta2", 0.5}}},
                     {"adamw", {{"lr", 0.01}}},
                     {"adamax", {{"lr", 0.01}}},
                     {"nadam", {{"momentum_decay", 0.5}}},
                     {"radam", {{"beta2", 0.9}}},
                     {"adagrad", {{"lr_decay", 0.1}, {"initial_accumulator_value", 2}}},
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
                 }};
    const bool has_methods = !rule_is_refused("adafactor") && !rule_is_refused("sparse_adam");
    if (!has_methods) {
        memmove(net.groups, net.groups + 2, sizeof net.groups - 2 * sizeof *net.groups);
    }
    for (int g = 0; g < group_count(&net); g++) {
        model_tensor tensor = {net.groups[g].rule, g, 2, {30 + g, 71}, held};
        if (held.state == INSTEP_STATE_8_BIT && strcmp(tensor.name, "sparse_adam") == 0) {
            tensor.held.state = INSTEP_STATE_BF16;
        }
        append(&net, tensor);
    }
    // Adafactor's state depends on the shape.
    append(&net, (model_tensor){"vector", 0, 1, {2100}, held});
    append(&net, (model_tensor){"stack", 0, 3, {3, 40, 29}, held});
    append(&net, (model_tensor){"pointwise", 0, 4, {40, 30, 1, 1}, held});
    return net;
}

model model_of_every_format(int turn)
{
    static const int64_t sizes[] = {1, 15, 16, 17, 1023, 1024, 1025, 1040, 2049, 4111, 33};
    model net = {.groups = {{"adamw", {{"lr", 0.01}, {"lookahead_steps", 3}}}}};
    number_formats all[22] = {{INSTEP_FP64}};
    int count = weights_are_refused(INSTEP_FP64) ? 0 : 1;
    for (instep_state_format state = INSTEP_STATE_FULL; state <= INSTEP_STATE_8_BIT; state++) {
        all[count++] = (number_formats){INSTEP_FP32, .state = state};
        for (instep_master master = INSTEP_MASTER_EXACT; master <= INSTEP_MASTER_NONE; master++) {
            all[count++] = (number_formats){INSTEP_BF16, master, state};
            all[count++] = (number_formats){INSTEP_FP16, master, state};
        }
    }
    for (int t = 0; t < 3 * count; t++) {
        const number_formats held = all[t / 3];
        const int64_t size = sizes[(t + 3 * turn) % COUNT_OF(sizes)];
        const char *name =
            text_of("%s, master %d, state %d, size %d", instep_dtype_name(held.dtype), held.master,
                    held.state, (int)size);
        append(&net, (model_tensor){name, 0, 1, {size}, held});
    }
    return net;
}

model muon_model(void)
{
    return (model){
        .groups = {{"muon", {{"lr", 0.02}, {"ns_steps", 3}, {"ns_a", 3}}}},
        .tensors = {{"wide", 0, 2, {40, 90}, {INSTEP_FP32}},
                    {"tall", 0, 2, {70, 33}, {INSTEP_BF16, .state = INSTEP_STATE_8_BIT}}},
    };
}

model lbfgs_model(instep_dtype dtype, bool searches_lines)
{
    return (model){
        .groups = {{"lbfgs",
                    {{"lr", 0.25},
                     {"max_iter", 2},
                     {"max_eval", 9},
                     {"history_size", 5},
                     {"strong_wolfe", searches_lines}}}},
        .tensors = {{"matrix", 0, 2, {50, 61}, {dtype}},
                    {"frozen", 0, 1, {100}, {INSTEP_BF16}, .frozen = true},
                    {"empty", 0, 1, {0}, {dtype}},
                    {"bias", 0, 1, {1025}, {INSTEP_FP32}},
                    {"scalar", 0, 0, .held = {dtype}}},
        .needs_closure = true,
    };
}

model own_rule_model(void)
{
    return (model){
        .groups = {{"own", {{"lr", 0.05}, {"pull", 0.25}}}},
        .tensors = {{"matrix", 0, 2, {50, 61}, {INSTEP_FP32}}},
        .own_rule = "version 1\n"
                    "option lr = 0.01, not negative\n"
                    "option pull = 0.5\n"
                    "state trail\n"
                    "carried total\n"
                    "per tensor:\n"
                    "    total += lr;\n"
                    "    let rate = total / (1 + step);\n"
                    "per element:\n"
                    "    trail += pull * (gradient - trail);\n"
                    "    weight -= rate * trail;\n",
    };
}

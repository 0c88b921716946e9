#include "mlp/model.h"

#include "common/job.h"
#include "common/random.h"
#include "common/tensors.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ---- Set-up

static int32_t add_parameter(const mlp *model, int layer, const char *role,
                             const mlp_settings *settings, int32_t dims, const int64_t *shape)
{
    char name[32];
    snprintf(name, sizeof name, "layers.%d.%s", layer, role);
    instep_parameter parameter = {
        .size = sizeof parameter,
        .name = name,
        .group = dims == 2 && layer < LAYERS - 1 ? 0 : settings->other_group,
        .dims = dims,
        .dtype = settings->dtype,
    };
    memcpy(parameter.shape, shape, dims * sizeof *shape);
    int32_t number = 0;
    check(instep_optimizer_add_parameter(model->optimizer, &parameter, &number));
    return number;
}

static void find_weights(const mlp *model, mlp_parameter *parameter)
{
    instep_tensor *held = &parameter->held;
    check(instep_optimizer_view_weights(model->optimizer, parameter->number, held));
    parameter->value = *held;
    if (held->dtype != INSTEP_FP32) {
        parameter->value = new_tensor(INSTEP_FP32, held->dims, held->shape);
        parameter->wide_gradient = new_tensor(INSTEP_FP32, held->dims, held->shape);
    }
}

// Uniform within 1 / sqrt(inputs), as in PyTorch.
static void draw_weights(const mlp_parameter *weight, uint64_t seed)
{
    const int64_t count = element_count(&weight->value);
    const float bound = 1 / sqrtf((float)weight->value.shape[1]);
    float *values = allocate(count, sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        values[i] = bound * uniform_at(seed, i);
    }
    check(instep_device_write(job.device, values, weight->value.memory));
    check(instep_cast(job.device, &weight->value, &weight->held));
    free(values);
}

static void allocate_passes(mlp *model, const mlp_settings *settings)
{
    const int64_t rows = settings->capacity;
    model->activations[0] = new_tensor(INSTEP_FP32, SHAPE(rows, settings->widths[0]));
    for (int i = 0; i < LAYERS; i++) {
        model->activations[i + 1] = new_tensor(INSTEP_FP32, SHAPE(rows, settings->widths[i + 1]));
        model->output_gradients[i] = new_tensor(INSTEP_FP32, SHAPE(rows, settings->widths[i + 1]));
    }
    model->labels = new_tensor(INSTEP_INT64, SHAPE(rows));
    model->losses = new_tensor(INSTEP_FP32, SHAPE(rows));
    model->answers = new_tensor(INSTEP_INT64, SHAPE(rows));
}

mlp mlp_create(instep_optimizer *optimizer, const mlp_settings *settings)
{
    mlp model = {.optimizer = optimizer};
    for (int i = 0; i < LAYERS; i++) {
        const int64_t inputs = settings->widths[i];
        const int64_t outputs = settings->widths[i + 1];
        model.layers[i].weight.number =
            add_parameter(&model, i, "weight", settings, SHAPE(outputs, inputs));
        model.layers[i].bias.number = add_parameter(&model, i, "bias", settings, SHAPE(outputs));
    }
    check(instep_optimizer_commit(optimizer));

    // The commit left zeros, which suit the biases.
    for (int i = 0; i < LAYERS; i++) {
        find_weights(&model, &model.layers[i].weight);
        find_weights(&model, &model.layers[i].bias);
        draw_weights(&model.layers[i].weight, random_at(settings->seed, i));
    }
    check(instep_optimizer_weights_changed(optimizer));
    mlp_refresh(&model);
    allocate_passes(&model, settings);
    return model;
}

// A cast onto itself does nothing, so fp32 weights cost nothing here.
void mlp_refresh(const mlp *model)
{
    for (const mlp_layer *layer = model->layers; layer < model->layers + LAYERS; layer++) {
        check(instep_cast(job.device, &layer->weight.held, &layer->weight.value));
        check(instep_cast(job.device, &layer->bias.held, &layer->bias.value));
    }
}

// ---- Passes

// The part of a tensor that this pass uses.
static instep_tensor in_pass(const mlp *model, instep_tensor tensor)
{
    return first_rows(tensor, model->rows);
}

void mlp_forward(mlp *model, int64_t rows, const float *inputs)
{
    model->rows = rows;
    check(instep_device_write(job.device, inputs, in_pass(model, model->activations[0]).memory));
    for (int i = 0; i < LAYERS; i++) {
        const mlp_layer *layer = &model->layers[i];
        const instep_tensor x = in_pass(model, model->activations[i]);
        const instep_tensor y = in_pass(model, model->activations[i + 1]);
        check(instep_gemm(job.device, INSTEP_TRANSPOSE_B, 1, &x, &layer->weight.value, 0, &y));
        check(instep_bias_add(job.device, &y, &layer->bias.value, &y));
        if (i < LAYERS - 1) {
            check(instep_relu(job.device, &y, &y));
        }
    }
}

// An fp32 gradient is written straight into the optimizer's memory.
static instep_tensor gradient_space(const mlp *model, const mlp_parameter *parameter)
{
    instep_tensor held;
    check(instep_optimizer_view_gradient(model->optimizer, parameter->number, &held));
    return held.dtype == INSTEP_FP32 ? held : parameter->wide_gradient;
}

// This cast is where an fp16 gradient overflows, or loses its smallest values.
static void report_gradient(const mlp *model, const mlp_parameter *parameter,
                            const instep_tensor *gradient)
{
    instep_tensor held;
    check(instep_optimizer_view_gradient(model->optimizer, parameter->number, &held));
    check(instep_cast(job.device, gradient, &held));
    check(instep_optimizer_gradient_ready(model->optimizer, parameter->number, NULL));
}

// Each gradient is reported at once, in the reverse of the order of adding. At stage 2 that lets
// its bucket be reduced and reused.
static void backward_layer(const mlp *model, int i)
{
    const mlp_layer *layer = &model->layers[i];
    const instep_tensor x = in_pass(model, model->activations[i]);
    const instep_tensor dy = in_pass(model, model->output_gradients[i]);

    const instep_tensor db = gradient_space(model, &layer->bias);
    check(instep_bias_backward(job.device, &dy, &db));
    report_gradient(model, &layer->bias, &db);

    const instep_tensor dw = gradient_space(model, &layer->weight);
    check(instep_gemm(job.device, INSTEP_TRANSPOSE_A, 1, &dy, &x, 0, &dw));
    report_gradient(model, &layer->weight, &dw);

    if (i > 0) {
        const instep_tensor dx = in_pass(model, model->output_gradients[i - 1]);
        check(instep_gemm(job.device, INSTEP_TRANSPOSE_NONE, 1, &dy, &layer->weight.value, 0, &dx));
        check(instep_relu_backward(job.device, &x, &dx, &dx));
    }
}

void mlp_backward(const mlp *model, const int64_t *labels)
{
    const instep_tensor logits = in_pass(model, model->activations[LAYERS]);
    const instep_tensor targets = in_pass(model, model->labels);
    const instep_tensor losses = in_pass(model, model->losses);
    const instep_tensor gradient = in_pass(model, model->output_gradients[LAYERS - 1]);
    check(instep_device_write(job.device, labels, targets.memory));
    check(instep_cross_entropy(job.device, &logits, &targets, 1, &losses, &gradient));

    instep_tensor loss_scale;
    check(instep_optimizer_view_loss_scale(model->optimizer, &loss_scale));
    check(instep_scale(job.device, &gradient, &loss_scale, &gradient));
    for (int i = LAYERS - 1; i >= 0; i--) {
        backward_layer(model, i);
    }
}

// ---- Results

double mlp_loss(const mlp *model)
{
    float *losses = allocate(model->rows, sizeof *losses);
    check(instep_check_indexes(job.device));
    check(instep_device_read(job.device, in_pass(model, model->losses).memory, losses));
    double sum = 0;
    for (int64_t row = 0; row < model->rows; row++) {
        sum += losses[row];
    }
    free(losses);
    return sum;
}

int64_t mlp_count_right(const mlp *model, const int64_t *labels)
{
    const instep_tensor logits = in_pass(model, model->activations[LAYERS]);
    const instep_tensor indexes = in_pass(model, model->answers);
    int64_t *answers = allocate(model->rows, sizeof *answers);
    check(instep_argmax(job.device, &logits, &indexes));
    check(instep_device_read(job.device, indexes.memory, answers));
    int64_t right = 0;
    for (int64_t row = 0; row < model->rows; row++) {
        right += answers[row] == labels[row];
    }
    free(answers);
    return right;
}

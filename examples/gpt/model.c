#include "gpt/model.h"

#include "common/job.h"
#include "common/optimizer.h"
#include "common/random.h"
#include "common/tensors.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define EPSILON 1e-5
#define ROPE_BASE 10000.0
#define INITIAL_DEVIATION 0.02

// Parameters are numbered in the order of the forward pass: the embedding, these for each layer,
// and then the head's gain and matrix. Unit 0 is the embedding, and layer i is unit i + 1.
enum { ATTENTION_GAIN, QKV, ATTENTION_OUT, MLP_GAIN, GATE_UP, MLP_OUT };
enum { EMBEDDING = 0, HEAD_GAIN = 0, HEAD = 1 };

static const instep_attention_options causal = {.size = sizeof causal, .is_causal = 1};

static int32_t first_of_layer(int64_t layer)
{
    return (int32_t)(1 + layer * LAYER_PARAMETERS);
}

// ---- Set-up

// With no `rows` it is a gain.
static void add_parameter(gpt *model, int64_t unit, const char *role, int64_t rows, int64_t columns)
{
    const bool in_layer = unit > 0 && unit <= model->settings.layers;
    char name[64];
    snprintf(name, sizeof name, "layers.%d.%s", (int)unit - 1, role);
    const instep_parameter parameter = {
        .size = sizeof parameter,
        .name = in_layer ? name : role,
        .group = in_layer && rows ? 0 : model->settings.other_group,
        .dims = rows ? 2 : 1,
        .shape = {rows ? rows : columns, rows ? columns : 0},
        .dtype = model->settings.dtype,
        .unit = unit,
    };
    check(instep_optimizer_add_parameter(model->optimizer, &parameter, NULL));
    model->sizes[model->parameters++] = (rows ? rows : 1) * columns;
}

static void add_parameters(gpt *model)
{
    const int64_t width = model->settings.width;
    const int64_t hidden = (width * 8 / 3 + 63) / 64 * 64; // Llama's, in whole tiles.
    add_parameter(model, 0, "embedding", VOCABULARY, width);
    for (int64_t unit = 1; unit <= model->settings.layers; unit++) {
        add_parameter(model, unit, "attention_gain", 0, width);
        add_parameter(model, unit, "qkv", 3 * width, width);
        add_parameter(model, unit, "attention_out", width, width);
        add_parameter(model, unit, "mlp_gain", 0, width);
        add_parameter(model, unit, "gate_up", 2 * hidden, width);
        add_parameter(model, unit, "mlp_out", width, hidden);
    }
    add_parameter(model, model->settings.layers + 1, "head_gain", 0, width);
    add_parameter(model, model->settings.layers + 1, "head", VOCABULARY, width);
}

static void draw_weights(const gpt *model, int32_t parameter)
{
    const instep_tensor held = weights_view(model->optimizer, parameter);
    const uint64_t seed = random_at(model->settings.seed, parameter);
    const float bound = (float)(INITIAL_DEVIATION * sqrt(3));
    float *values = allocate(model->sizes[parameter], sizeof *values);
    for (int64_t i = 0; i < model->sizes[parameter]; i++) {
        values[i] = held.dims == 1 ? 1 : bound * uniform_at(seed, i);
    }
    write_floats(values, held);
    free(values);
}

static instep_tensor rope_table(const gpt_settings *settings, double (*wave)(double))
{
    const int64_t pairs = settings->width / settings->heads / 2;
    float *values = allocate(settings->context * pairs, sizeof *values);
    for (int64_t position = 0; position < settings->context; position++) {
        for (int64_t pair = 0; pair < pairs; pair++) {
            const double frequency = pow(ROPE_BASE, -(double)pair / (double)pairs);
            values[position * pairs + pair] = (float)wave((double)position * frequency);
        }
    }
    const instep_tensor table = new_tensor(INSTEP_FP32, SHAPE(settings->context, 1, pairs));
    write_floats(values, table);
    free(values);
    return table;
}

gpt *gpt_create(instep_optimizer *optimizer, const gpt_settings *settings)
{
    gpt *model = allocate(1, sizeof *model);
    *model = (gpt){optimizer, .settings = *settings};
    model->cosines = rope_table(settings, cos);
    model->sines = rope_table(settings, sin);
    add_parameters(model);
    check(instep_optimizer_commit(optimizer));

    // A unit at a time, so the model is never whole.
    for (int32_t unit = 0, parameter = 0; unit < settings->layers + 2; unit++) {
        check(instep_optimizer_gather(optimizer, unit));
        for (; parameter < first_of_layer(unit) && parameter < model->parameters; parameter++) {
            draw_weights(model, parameter);
        }
        check(instep_optimizer_unit_changed(optimizer, unit));
        check(instep_optimizer_release(optimizer, unit));
    }
    return model;
}

// ---- The pieces. Each gradient is reported at once, so that it travels while the pass goes on.

static instep_tensor linear(const gpt *model, int32_t parameter, instep_tensor x)
{
    const instep_tensor w = weights_view(model->optimizer, parameter);
    const instep_tensor y = scratch_tensor(x.dtype, SHAPE(x.shape[0], w.shape[0]));
    check(instep_gemm(job.device, INSTEP_TRANSPOSE_B, 1, &x, &w, 0, &y));
    return y;
}

static instep_tensor linear_backward(const gpt *model, int32_t parameter, instep_tensor x,
                                     instep_tensor dy)
{
    const instep_tensor w = weights_view(model->optimizer, parameter);
    const instep_tensor dw = gradient_view(model->optimizer, parameter);
    const instep_tensor dx = scratch_like(x);
    check(instep_gemm(job.device, INSTEP_TRANSPOSE_A, 1, &dy, &x, 0, &dw));
    check(instep_optimizer_gradient_ready(model->optimizer, parameter, NULL));
    check(instep_gemm(job.device, INSTEP_TRANSPOSE_NONE, 1, &dy, &w, 0, &dx));
    return dx;
}

static instep_tensor norm(const gpt *model, int32_t parameter, instep_tensor x)
{
    const instep_tensor gain = weights_view(model->optimizer, parameter);
    const instep_tensor y = scratch_like(x);
    check(instep_rms_norm(job.device, EPSILON, &x, &gain, &y));
    return y;
}

// Every norm reads the residual stream. The stream's gradient becomes the norm's plus `residual`.
static void norm_backward(const gpt *model, int32_t parameter, instep_tensor x, instep_tensor dy,
                          const instep_tensor *residual)
{
    const instep_tensor gain = weights_view(model->optimizer, parameter);
    const instep_tensor gain_gradient = gradient_view(model->optimizer, parameter);
    check(instep_rms_norm_backward(job.device, EPSILON, &x, &gain, &dy, residual,
                                   &model->stream_gradient, &gain_gradient));
    check(instep_optimizer_gradient_ready(model->optimizer, parameter, NULL));
}

static instep_tensor add_to(instep_tensor sum, instep_tensor term)
{
    check(instep_binary(job.device, INSTEP_ADD, &sum, &term, &sum));
    return sum;
}

// A token's row as heads: [windows, positions, heads, a head's width].
static instep_tensor in_heads(const gpt *model, instep_tensor x)
{
    const int64_t each = model->settings.width / model->settings.heads;
    return reshaped(x, SHAPE(model->windows, model->positions, x.shape[1] / each, each));
}

// The queries (0), keys (1) or values (2) in the rows of x, as attention takes them.
static instep_tensor part(const gpt *model, instep_tensor x, int64_t which)
{
    const int64_t heads = model->settings.heads;
    return transposed(sliced(in_heads(model, x), 2, which * heads, heads), 1, 2);
}

// Turns the queries and the keys in place, by instep_rope or by its backward pass.
static void turn(const gpt *model, __typeof__(instep_rope) *rope, instep_tensor qkv)
{
    const instep_tensor both = sliced(in_heads(model, qkv), 2, 0, 2 * model->settings.heads);
    const instep_tensor cosines = first_rows(model->cosines, model->positions);
    const instep_tensor sines = first_rows(model->sines, model->positions);
    check(rope(job.device, INSTEP_ROPE_HALVES, &both, &cosines, &sines, &both));
}

static void attend(const gpt *model, layer_record *kept)
{
    kept->attended = scratch_like(kept->input);
    kept->log_sums =
        scratch_tensor(INSTEP_FP32, SHAPE(model->windows, model->settings.heads, model->positions));
    turn(model, instep_rope, kept->qkv);
    const instep_tensor q = part(model, kept->qkv, 0);
    const instep_tensor k = part(model, kept->qkv, 1);
    const instep_tensor v = part(model, kept->qkv, 2);
    const instep_tensor y = part(model, kept->attended, 0);
    check(instep_attention(job.device, &causal, &q, &k, &v, &y, &kept->log_sums));
}

static instep_tensor attend_backward(const gpt *model, const layer_record *kept, instep_tensor d)
{
    const instep_tensor qkv_gradient = scratch_like(kept->qkv);
    instep_tensor x[3];
    instep_tensor dx[3];
    for (int i = 0; i < 3; i++) {
        x[i] = part(model, kept->qkv, i);
        dx[i] = part(model, qkv_gradient, i);
    }
    const instep_tensor y = part(model, kept->attended, 0);
    const instep_tensor dy = part(model, d, 0);
    check(instep_attention_backward(job.device, &causal, &x[0], &x[1], &x[2], &y, &kept->log_sums,
                                    &dy, &dx[0], &dx[1], &dx[2]));
    turn(model, instep_rope_backward, qkv_gradient);
    return qkv_gradient;
}

static instep_tensor half(instep_tensor x, int64_t which)
{
    return sliced(x, 1, which * x.shape[1] / 2, x.shape[1] / 2);
}

static instep_tensor swiglu(instep_tensor gate_up)
{
    const instep_tensor gate = half(gate_up, 0);
    const instep_tensor up = half(gate_up, 1);
    const instep_tensor y = scratch_like(gate);
    check(instep_gate(job.device, INSTEP_SILU, &gate, &up, &y));
    return y;
}

// In place, as nothing needs the forward pass's values afterwards.
static instep_tensor swiglu_backward(instep_tensor gate_up, instep_tensor dy)
{
    const instep_tensor gate = half(gate_up, 0);
    const instep_tensor up = half(gate_up, 1);
    check(instep_gate_backward(job.device, INSTEP_SILU, &gate, &up, &dy, &gate, &up));
    return gate_up;
}

// ---- The passes

static instep_tensor layer_forward(const gpt *model, int32_t first, instep_tensor x,
                                   layer_record *kept)
{
    kept->scratch_depth = scratch_depth();
    kept->input = x;
    kept->normed_input = norm(model, first + ATTENTION_GAIN, x);
    kept->qkv = linear(model, first + QKV, kept->normed_input);
    attend(model, kept);
    kept->middle = add_to(linear(model, first + ATTENTION_OUT, kept->attended), x);

    kept->normed_middle = norm(model, first + MLP_GAIN, kept->middle);
    kept->gate_up = linear(model, first + GATE_UP, kept->normed_middle);
    kept->gated = swiglu(kept->gate_up);
    return add_to(linear(model, first + MLP_OUT, kept->gated), kept->middle);
}

static void layer_backward(const gpt *model, int32_t first, const layer_record *kept)
{
    const instep_tensor *stream = &model->stream_gradient;
    instep_tensor d = linear_backward(model, first + MLP_OUT, kept->gated, *stream);
    d = swiglu_backward(kept->gate_up, d);
    d = linear_backward(model, first + GATE_UP, kept->normed_middle, d);
    norm_backward(model, first + MLP_GAIN, kept->middle, d, stream);

    d = linear_backward(model, first + ATTENTION_OUT, kept->attended, *stream);
    d = attend_backward(model, kept, d);
    d = linear_backward(model, first + QKV, kept->normed_input, d);
    norm_backward(model, first + ATTENTION_GAIN, kept->input, d, stream);
    scratch_free(kept->scratch_depth);
}

instep_tensor gpt_forward(gpt *model, instep_tensor tokens)
{
    const int64_t layers = model->settings.layers;
    const int64_t width = model->settings.width;
    model->tokens = tokens;
    model->windows = tokens.shape[0];
    model->positions = tokens.shape[1];
    instep_tensor x = scratch_tensor(model->settings.dtype, SHAPE(element_count(&tokens), width));
    model->stream_gradient = scratch_like(x);

    gather_unit(model->optimizer, 0, 1);
    const instep_tensor table = weights_view(model->optimizer, EMBEDDING);
    const instep_tensor embedded = reshaped(x, SHAPE(model->windows, model->positions, width));
    check(instep_embedding(job.device, &table, &tokens, &embedded));
    check(instep_optimizer_release(model->optimizer, 0));
    for (int64_t layer = 0; layer < layers; layer++) {
        gather_unit(model->optimizer, layer + 1, layer + 2);
        x = layer_forward(model, first_of_layer(layer), x, &model->records[layer]);
        check(instep_optimizer_release(model->optimizer, layer + 1));
    }

    check(instep_optimizer_gather(model->optimizer, layers + 1));
    model->last = x;
    model->normed_last = norm(model, first_of_layer(layers) + HEAD_GAIN, x);
    const instep_tensor logits = linear(model, first_of_layer(layers) + HEAD, model->normed_last);
    check(instep_optimizer_release(model->optimizer, layers + 1));
    return logits;
}

void gpt_backward(gpt *model, instep_tensor dy)
{
    const int64_t layers = model->settings.layers;
    const int32_t head = first_of_layer(layers);
    gather_unit(model->optimizer, layers + 1, layers);
    const instep_tensor d = linear_backward(model, head + HEAD, model->normed_last, dy);
    norm_backward(model, head + HEAD_GAIN, model->last, d, NULL);
    check(instep_optimizer_release(model->optimizer, layers + 1));
    for (int64_t layer = layers - 1; layer >= 0; layer--) {
        gather_unit(model->optimizer, layer + 1, layer > 0 ? layer : NO_UNIT);
        layer_backward(model, first_of_layer(layer), &model->records[layer]);
        check(instep_optimizer_release(model->optimizer, layer + 1));
    }

    // This needs no weights.
    const instep_tensor table_gradient = gradient_view(model->optimizer, EMBEDDING);
    const instep_tensor rows = reshaped(
        model->stream_gradient, SHAPE(model->windows, model->positions, model->settings.width));
    check(instep_embedding_backward(job.device, &model->tokens, &rows, &table_gradient));
    check(instep_optimizer_gradient_ready(model->optimizer, EMBEDDING, NULL));
}

// Well-known models, with the names and shapes of their published checkpoints.
#include "plan/model.h"
#include "report.h"
#include "values.h"

#include <stdio.h>

typedef struct preset {
    const char *names[3];
    bool (*add)(const struct preset *chosen, model *tensors);
    int layers;
    int64_t width;
    int64_t inner_width;
} preset;

// A vector, if it has no columns.
typedef struct part {
    const char *name;
    int64_t rows;
    int64_t columns;
} part;

static bool add_parts(const char *prefix, const part *parts, int count, model *tensors)
{
    bool added = true;
    for (int i = 0; added && i < count; i++) {
        char name[128];
        snprintf(name, sizeof name, "%s%s", prefix, parts[i].name);
        const model_tensor tensor = {.dims = parts[i].columns ? 2 : 1,
                                     .shape = {parts[i].rows, parts[i].columns}};
        added = model_add(tensors, name, tensor);
    }
    return added;
}

static bool add_layers(const char *stack, int layers, const part *parts, int count, model *tensors)
{
    bool added = true;
    for (int layer = 0; added && layer < layers; layer++) {
        char prefix[64];
        snprintf(prefix, sizeof prefix, "%s.%d.", stack, layer);
        added = add_parts(prefix, parts, count, tensors);
    }
    return added;
}

// The model of train_mlp, on Fashion-MNIST.
static bool add_mlp(const preset *chosen, model *tensors)
{
    enum { PIXELS = 28 * 28, CLASSES = 10 };
    const int64_t first = chosen->width;
    const int64_t second = chosen->inner_width;
    const part parts[] = {
        {"0.weight", first, PIXELS}, {"0.bias", first, 0},          {"1.weight", second, first},
        {"1.bias", second, 0},       {"2.weight", CLASSES, second}, {"2.bias", CLASSES, 0},
    };
    if (!add_parts("layers.", parts, COUNT_OF(parts), tensors)) {
        return false;
    }
    tensors->tensors[tensors->count - 2].role = ROLE_OUTPUT;
    return true;
}

// Its output is tied to the embedding.
static bool add_gpt2(const preset *chosen, model *tensors)
{
    enum { VOCABULARY = 50257, CONTEXT = 1024 };
    const int64_t width = chosen->width;
    const int64_t inner = chosen->inner_width;
    const part first[] = {{"wte.weight", VOCABULARY, width}, {"wpe.weight", CONTEXT, width}};
    const part layer[] = {
        {"ln_1.weight", width, 0},
        {"ln_1.bias", width, 0},
        {"attn.c_attn.weight", width, 3 * width},
        {"attn.c_attn.bias", 3 * width, 0},
        {"attn.c_proj.weight", width, width},
        {"attn.c_proj.bias", width, 0},
        {"ln_2.weight", width, 0},
        {"ln_2.bias", width, 0},
        {"mlp.c_fc.weight", width, inner},
        {"mlp.c_fc.bias", inner, 0},
        {"mlp.c_proj.weight", inner, width},
        {"mlp.c_proj.bias", width, 0},
    };
    const part last[] = {{"ln_f.weight", width, 0}, {"ln_f.bias", width, 0}};
    return add_parts("", first, COUNT_OF(first), tensors) &&
           add_layers("h", chosen->layers, layer, COUNT_OF(layer), tensors) &&
           add_parts("", last, COUNT_OF(last), tensors);
}

// Llama 3.1. Every size has 8 heads of 128 for its keys and values.
static bool add_llama(const preset *chosen, model *tensors)
{
    enum { VOCABULARY = 128256, KEY_WIDTH = 8 * 128 };
    const int64_t width = chosen->width;
    const int64_t inner = chosen->inner_width;
    const part first[] = {{"model.embed_tokens.weight", VOCABULARY, width}};
    const part layer[] = {
        {"input_layernorm.weight", width, 0},
        {"self_attn.q_proj.weight", width, width},
        {"self_attn.k_proj.weight", KEY_WIDTH, width},
        {"self_attn.v_proj.weight", KEY_WIDTH, width},
        {"self_attn.o_proj.weight", width, width},
        {"post_attention_layernorm.weight", width, 0},
        {"mlp.gate_proj.weight", inner, width},
        {"mlp.up_proj.weight", inner, width},
        {"mlp.down_proj.weight", width, inner},
    };
    const part last[] = {{"model.norm.weight", width, 0}, {"lm_head.weight", VOCABULARY, width}};
    return add_parts("", first, COUNT_OF(first), tensors) &&
           add_layers("model.layers", chosen->layers, layer, COUNT_OF(layer), tensors) &&
           add_parts("", last, COUNT_OF(last), tensors);
}

static const preset presets[] = {
    {{"mlp", "train_mlp"}, add_mlp, 3, 512, 256},
    {{"gpt2-124m", "gpt2", "gpt2-small"}, add_gpt2, 12, 768, 3072},
    {{"gpt2-355m", "gpt2-medium"}, add_gpt2, 24, 1024, 4096},
    {{"gpt2-774m", "gpt2-large"}, add_gpt2, 36, 1280, 5120},
    {{"gpt2-1.5b", "gpt2-xl"}, add_gpt2, 48, 1600, 6400},
    {{"llama-8b", "llama3-8b", "llama3.1-8b"}, add_llama, 32, 4096, 14336},
    {{"llama-70b", "llama3-70b", "llama3.1-70b"}, add_llama, 80, 8192, 28672},
    {{"llama-405b", "llama3-405b", "llama3.1-405b"}, add_llama, 126, 16384, 53248},
};

static const preset *find_preset(const char *name)
{
    for (int i = 0; i < COUNT_OF(presets); i++) {
        for (int j = 0; j < COUNT_OF(presets[i].names) && presets[i].names[j]; j++) {
            if (is_same_word(name, presets[i].names[j])) {
                return &presets[i];
            }
        }
    }
    return NULL;
}

bool preset_exists(const char *name)
{
    return find_preset(name) != NULL;
}

bool preset_add(const char *name, model *tensors)
{
    const preset *chosen = find_preset(name);
    return chosen->add(chosen, tensors);
}

// The tensors to plan for, in the order of the forward pass, and where they come from.
#pragma once

#include <instep/tensor.h>

#include <stdbool.h>
#include <stddef.h>

// Planning takes over a kilobyte of memory for each.
enum { MAX_TENSORS = 1 << 21 };

typedef enum tensor_role { ROLE_EMBEDDING, ROLE_HIDDEN, ROLE_OUTPUT } tensor_role;

typedef struct model_tensor {
    char *name;
    size_t layer_length; // Of the start of the name that numbers its layer; or 0.
    tensor_role role;
    instep_dtype dtype; // The default, unless a file gives one.
    int32_t dims;
    int64_t shape[INSTEP_MAX_DIMS];
} model_tensor;

typedef struct model {
    model_tensor *tensors;
    int64_t count;
    int64_t capacity;
    int64_t left_out;  // Of a file's tensors: integers and flags, which are not trained.
    char odd_type[16]; // A type in a file that instep cannot train, such as "F8_E4M3"; or empty.
} model;

// Prints a line on stderr, and returns false. So has any function here that returns false.
__attribute__((format(printf, 1, 2))) bool refuse_input(const char *format, ...);

// The name is copied, and gives the layer and the role.
bool model_add(model *tensors, const char *name, model_tensor added);
void model_free(model *tensors);

// For tensors that came in no order, from `first` on: embeddings, the numbered layers, and the
// rest.
void model_sort(model *tensors, int64_t first);

// A unit is a numbered layer; or outside those, a matrix with the vectors that follow it.
bool model_starts_unit(const model *tensors, int64_t index);

// ---- presets.c

bool preset_exists(const char *name);
bool preset_add(const char *name, model *tensors);

#define PRESET_NAMES                                                                               \
    "mlp, gpt2-124m, gpt2-355m, gpt2-774m, gpt2-1.5b, llama-8b, llama-70b, llama-405b"

// ---- shapes.c

// Whether a word of the command line can only be meant as a shape.
bool looks_like_shape(const char *word);

bool shapes_add_word(const char *word, model *tensors);

// "-" is the standard input.
bool shapes_add_file(const char *path, model *tensors);

// ---- safetensors.c

bool safetensors_add_file(const char *path, model *tensors);

// The shards that an index such as model.safetensors.index.json names.
bool safetensors_add_index(const char *path, model *tensors);

// A folder that has model.safetensors, or its index.
bool safetensors_add_folder(const char *path, model *tensors);

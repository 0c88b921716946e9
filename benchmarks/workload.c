// The models and the optimizers that are measured.
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VOCABULARY = 50257, CONTEXT = 1024, SMALL_TENSORS = 2000, SMALL_ELEMENTS = 4096 };

const model models[] = {{"124m", 768, 12}, {"1.5b", 1600, 48}, {"2000x4096", 0, 0}};

// Weights and two moments are read and written, and the gradient is read: twice, to check or clip
// it. In bf16, the weight and its remainder take the place of the fp32 weight.
const recipe recipes[] = {
    {"fp32", INSTEP_FP32, false, false, 28},
    {"fp32-check", INSTEP_FP32, true, false, 32},
    {"fp32-clip", INSTEP_FP32, true, true, 32},
    {"bf16-clip", INSTEP_BF16, true, true, 28},
};

// One layer of GPT-2, in multiples of its width. A vector has no rows.
static const struct {
    int rows;
    int columns;
} layer[] = {{0, 1}, {0, 1}, {1, 3}, {0, 3}, {1, 1}, {0, 1},
             {0, 1}, {0, 1}, {1, 4}, {0, 4}, {4, 1}, {0, 1}};

int32_t model_tensors(const model *chosen)
{
    // Two embeddings, the layers, and the last norm's two vectors.
    return chosen->width ? 2 + chosen->layers * COUNT_OF(layer) + 2 : SMALL_TENSORS;
}

shape model_shape(const model *chosen, int32_t tensor)
{
    const int64_t width = chosen->width;
    if (width == 0) {
        return (shape){1, {SMALL_ELEMENTS}};
    }
    if (tensor < 2) {
        return (shape){2, {tensor == 0 ? VOCABULARY : CONTEXT, width}};
    }
    const int place = (tensor - 2) % COUNT_OF(layer);
    const int64_t columns = layer[place].columns * width;
    return layer[place].rows ? (shape){2, {layer[place].rows * width, columns}}
                             : (shape){1, {columns}};
}

static int64_t shape_elements(shape tensor)
{
    return tensor.sizes[0] * (tensor.dims == 2 ? tensor.sizes[1] : 1);
}

int64_t model_parameters(const model *chosen)
{
    int64_t total = 0;
    for (int32_t i = 0; i < model_tensors(chosen); i++) {
        total += shape_elements(model_shape(chosen, i));
    }
    return total;
}

void fill_random(instep_dtype dtype, instep_memory target)
{
    enum { PATTERN_BYTES = 1 << 16 };
    static unsigned char pattern[PATTERN_BYTES];
    const int64_t size = instep_dtype_size(dtype);
    int64_t filled = target.bytes < PATTERN_BYTES ? target.bytes : PATTERN_BYTES;
    for (int64_t at = 0; at < filled; at += size) {
        const float value = (float)(drand48() - 0.5) * 0.04F;
        // A bf16 is the upper half of a float.
        memcpy(pattern + at, (const char *)&value + sizeof value - size, (size_t)size);
    }
    check(instep_device_write(device, pattern, instep_memory_slice(target, 0, filled)));
    while (filled < target.bytes) {
        const int64_t more = filled < target.bytes - filled ? filled : target.bytes - filled;
        check(instep_device_copy(device, instep_memory_slice(target, 0, more),
                                 instep_memory_slice(target, filled, more)));
        filled += more;
    }
}

static void add_tensor(subject *tested, int32_t number)
{
    const shape tensor = model_shape(tested->work.model, number);
    const instep_dtype dtype = tested->work.recipe->dtype;
    char name[32];
    snprintf(name, sizeof name, "tensor %d", number);
    instep_parameter parameter = {
        .size = sizeof parameter,
        .name = name,
        .dims = tensor.dims,
        .shape = {tensor.sizes[0], tensor.sizes[1]},
        .dtype = dtype,
    };
    if (tested->work.caller_memory) {
        const int64_t bytes = shape_elements(tensor) * instep_dtype_size(dtype);
        check(instep_device_allocate(device, bytes, &parameter.weights));
        check(instep_device_allocate(device, bytes, &parameter.gradient));
        tested->allocations[2L * number] = parameter.weights;
        tested->allocations[2L * number + 1] = parameter.gradient;
    }
    check(instep_optimizer_add_parameter(tested->optimizer, &parameter, NULL));
}

subject subject_create(const workload *work)
{
    const int32_t tensors = model_tensors(work->model);
    subject tested = {*work, NULL, calloc(2L * tensors, sizeof(instep_memory))};
    if (!tested.allocations) {
        die("the host is out of memory");
    }
    const instep_optimizer_options options = {.size = sizeof options, .stage = work->stage};
    check(instep_optimizer_create(world, &options, &tested.optimizer));
    instep_optimizer *optimizer = tested.optimizer;
    check(instep_optimizer_add_group(optimizer, "adamw", NULL));
    check(instep_optimizer_set(optimizer, INSTEP_ALL, "skip_nonfinite", work->recipe->checks));
    if (work->recipe->clips) {
        check(instep_optimizer_set(optimizer, INSTEP_ALL, "max_grad_norm", 1));
    }
    for (int32_t i = 0; i < tensors; i++) {
        add_tensor(&tested, i);
    }
    check(instep_optimizer_commit(optimizer));
    for (int32_t i = 0; i < tensors; i++) {
        instep_tensor weights;
        check(instep_optimizer_view_weights(optimizer, i, &weights));
        fill_random(weights.dtype, weights.memory);
    }
    check(instep_optimizer_weights_changed(optimizer));
    return tested;
}

void subject_step(const subject *tested, bool writes_gradients)
{
    for (int32_t i = model_tensors(tested->work.model) - 1; i >= 0; i--) {
        instep_tensor gradient;
        // A caller that holds a gradient knows where it is.
        if (writes_gradients || !tested->work.caller_memory) {
            check(instep_optimizer_view_gradient(tested->optimizer, i, &gradient));
        }
        if (writes_gradients) {
            fill_random(gradient.dtype, gradient.memory);
        }
        check(instep_optimizer_gradient_ready(tested->optimizer, i, NULL));
    }
    check(instep_optimizer_step(tested->optimizer));
}

void subject_destroy(subject *tested, int64_t steps)
{
    const int32_t tensors = model_tensors(tested->work.model);
    int64_t applied = 0;
    check(instep_optimizer_get_step_count(tested->optimizer, tensors - 1, &applied));
    if (applied != steps) {
        die("only %lld of %lld steps were applied", (long long)applied, (long long)steps);
    }
    instep_optimizer_destroy(tested->optimizer);
    for (int32_t i = 0; i < 2 * tensors; i++) {
        check(instep_device_free(device, tested->allocations[i]));
    }
    free(tested->allocations);
}

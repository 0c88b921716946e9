// The models and the optimizers that are measured.
#include "bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { VOCABULARY = 50257, CONTEXT = 1024, SMALL_TENSORS = 2000, SMALL_ELEMENTS = 4096 };

const model models[] = {
    {.name = "124m", .width = 768, .layers = 12},
    {.name = "1.5b", .width = 1600, .layers = 48},
    {.name = "2000x4096"},
};

// One layer of GPT-2, in multiples of its width. A vector has no rows.
static const struct {
    int rows;
    int columns;
} layer[] = {{0, 1}, {0, 1}, {1, 3}, {0, 3}, {1, 1}, {0, 1},
             {0, 1}, {0, 1}, {1, 4}, {0, 4}, {4, 1}, {0, 1}};

static const int matrix_places[] = {2, 4, 8, 10};

int32_t model_tensors(const model *chosen)
{
    if (chosen->hidden_only) {
        return chosen->layers * COUNT_OF(matrix_places);
    }
    // Two embeddings, the layers, and the last norm's two vectors.
    return chosen->width ? 2 + chosen->layers * COUNT_OF(layer) + 2 : SMALL_TENSORS;
}

shape model_shape(const model *chosen, int32_t tensor)
{
    const int64_t width = chosen->width;
    if (width == 0) {
        return (shape){1, {SMALL_ELEMENTS}};
    }
    if (tensor < 2 && !chosen->hidden_only) {
        return (shape){2, {tensor == 0 ? VOCABULARY : CONTEXT, width}};
    }
    const int place = chosen->hidden_only ? matrix_places[tensor % COUNT_OF(matrix_places)]
                                          : (tensor - 2) % COUNT_OF(layer);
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

// A filled array repeats after this many elements. It is a prime, so that no two rows of a matrix
// are the same: Muon would meet a matrix of low rank.
enum { PERIOD = 65521, POOL_ELEMENTS = 2 * PERIOD };

// Values within 0.02 of zero, made once for each type. They last as long as the device.
static instep_memory random_pool(instep_dtype dtype)
{
    static instep_tensor pools[INSTEP_FP16 + 1];
    instep_tensor *pool = &pools[dtype];
    if (pool->dims == 0) {
        static double values[POOL_ELEMENTS];
        for (int i = 0; i < POOL_ELEMENTS; i++) {
            values[i] = (drand48() - 0.5) * 0.04;
        }
        instep_tensor wide = {.dtype = INSTEP_FP64, .dims = 1, .shape = {POOL_ELEMENTS}};
        *pool = wide;
        pool->dtype = dtype;
        check(instep_device_allocate(device, sizeof values, &wide.memory));
        check(instep_device_allocate(device, POOL_ELEMENTS * instep_dtype_size(dtype),
                                     &pool->memory));
        check(instep_device_write(device, values, wide.memory));
        check(instep_cast(device, &wide, pool));
        check(instep_device_free(device, wide.memory));
    }
    return pool->memory;
}

void fill_random(instep_dtype dtype, instep_memory target)
{
    const int64_t size = instep_dtype_size(dtype);
    int64_t filled = target.bytes < PERIOD * size ? target.bytes : PERIOD * size;
    const instep_memory pattern =
        instep_memory_slice(random_pool(dtype), lrand48() % PERIOD * size, filled);
    check(instep_device_copy(device, pattern, instep_memory_slice(target, 0, filled)));
    while (filled < target.bytes) {
        const int64_t more = filled < target.bytes - filled ? filled : target.bytes - filled;
        check(instep_device_copy(device, instep_memory_slice(target, 0, more),
                                 instep_memory_slice(target, filled, more)));
        filled += more;
    }
}

static void add_tensor(subject *tested, int32_t number)
{
    const shape tensor = model_shape(&tested->work.model, number);
    const instep_dtype dtype = recipe_dtype(tested->work.recipe);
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

static instep_optimizer *create_optimizer(const recipe *chosen, instep_stage stage)
{
    const instep_optimizer_options options = {
        .size = sizeof options,
        .stage = stage,
        .master = chosen->master,
        .state_format = chosen->state_format,
    };
    instep_optimizer *optimizer = NULL;
    check(instep_optimizer_create(world, &options, &optimizer));
    check(instep_optimizer_add_group(optimizer, chosen->rule, NULL));
    check(instep_optimizer_set(optimizer, INSTEP_ALL, "skip_nonfinite", chosen->checks));
    if (chosen->clips) {
        check(instep_optimizer_set(optimizer, INSTEP_ALL, "max_grad_norm", 1));
    }
    if (chosen->option.name) {
        check(
            instep_optimizer_set(optimizer, INSTEP_ALL, chosen->option.name, chosen->option.value));
    }
    return optimizer;
}

subject subject_create(const workload *work)
{
    const int32_t tensors = model_tensors(&work->model);
    instep_optimizer *optimizer = create_optimizer(work->recipe, work->stage);
    subject tested = {*work, optimizer, calloc(2L * tensors, sizeof(instep_memory))};
    if (!tested.allocations) {
        die("the host is out of memory");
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
    for (int32_t i = model_tensors(&tested->work.model) - 1; i >= 0; i--) {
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

int64_t subject_bytes_held(const subject *tested)
{
    instep_footprint footprint = {.size = sizeof footprint};
    check(instep_optimizer_get_footprint(tested->optimizer, &footprint));
    int64_t bytes = footprint.total;
    for (int32_t i = 0; i < 2 * model_tensors(&tested->work.model); i++) {
        bytes += tested->allocations[i].bytes;
    }
    return bytes;
}

static void require_finite_weights(const subject *tested, int32_t tensor)
{
    const int64_t count = shape_elements(model_shape(&tested->work.model, tensor));
    float *weights = calloc((size_t)count, sizeof *weights);
    if (!weights) {
        die("the host is out of memory");
    }
    check(instep_optimizer_read_state(tested->optimizer, tensor, "master", INSTEP_FP32, count,
                                      weights));
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(weights[i])) {
            die("%s made a weight of %g", tested->work.recipe->name, weights[i]);
        }
    }
    free(weights);
}

void subject_destroy(subject *tested, int64_t steps)
{
    const int32_t tensors = model_tensors(&tested->work.model);
    int64_t applied = 0;
    check(instep_optimizer_get_step_count(tested->optimizer, tensors - 1, &applied));
    if (applied != steps) {
        die("only %lld of %lld steps were applied", (long long)applied, (long long)steps);
    }
    require_finite_weights(tested, 1); // Where the model has matrices, this is one.
    instep_optimizer_destroy(tested->optimizer);
    for (int32_t i = 0; i < 2 * tensors; i++) {
        check(instep_device_free(device, tested->allocations[i]));
    }
    free(tested->allocations);
}

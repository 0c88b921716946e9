#include "optimizer/layers.h"

#include <stdio.h>
#include <stdlib.h>

instep_optimizer *with_layers(instep_optimizer *optimizer, instep_dtype dtype)
{
    void *initial[LAYERS];
    for (int layer = 0; layer < LAYERS; layer++) {
        char name[32];
        snprintf(name, sizeof name, "layer %d", layer);
        // Only rank 0's values count.
        float *values = repeated(test_rank == 0 ? (float)layer + 1 : -1, LAYER_COUNT);
        instep_parameter parameter = zeros(name, LAYER_COUNT, dtype);
        parameter.gradient_dtype = INSTEP_FP32;
        parameter.initial = initial[layer] = encode(dtype, values, LAYER_COUNT);
        parameter.unit = layer;
        add(optimizer, parameter);
        free(values);
    }
    assert_ok(instep_optimizer_commit(optimizer));
    for (int layer = 0; layer < LAYERS; layer++) {
        free(initial[layer]);
    }
    return optimizer;
}

void report_layers(instep_optimizer *optimizer, float gradient)
{
    for (int layer = LAYERS - 1; layer >= 0; layer--) {
        report_uniform(optimizer, layer, gradient);
    }
}

void fill_weights(instep_optimizer *optimizer, int32_t parameter, float value)
{
    const instep_tensor view = weights_of(optimizer, parameter);
    float *values = repeated(value, element_count(view));
    write_floats(test_device, values, view.dtype, view.memory);
    free(values);
}

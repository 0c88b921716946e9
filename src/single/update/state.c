#include "single/update/state.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include "update/master.h"

#include <stdlib.h>

// Each tensor's state starts on a cache line, and the kernels can load a whole quad at its end.
enum { STATE_ALIGNMENT = 32 };

// `array` is the remainder or a state. 0 if it is not held.
static int64_t array_bytes(const update_variant *variant, int array, int64_t count)
{
    const int64_t padded = variant->rule ? round_up(count, STATE_ALIGNMENT) : 0;
    if (array == ARRAY_REMAINDER) {
        return variant->weight_type == INSTEP_BF16 ? padded * (int64_t)sizeof(i16) : 0;
    }
    return variant->held_states >> (array - ARRAY_STATE) & 1 ? padded * (int64_t)sizeof(float) : 0;
}

int64_t state_bytes(const update_variant *variant, int64_t count)
{
    int64_t bytes = 0;
    for (int array = ARRAY_REMAINDER; array < ARRAY_COUNT; array++) {
        bytes += array_bytes(variant, array, count);
    }
    return bytes;
}

static int64_t missing_bytes(const update_tensor *tensor, int array)
{
    return tensor->arrays[array].handle ? 0 : array_bytes(&tensor->variant, array, tensor->count);
}

instep_status state_allocate(holdings *held, update_tensor *tensors, int32_t count)
{
    for (int array = ARRAY_REMAINDER; array < ARRAY_COUNT; array++) {
        int64_t total = 0;
        for (int32_t t = 0; t < count; t++) {
            total += missing_bytes(&tensors[t], array);
        }
        instep_memory all = {0};
        TRY(holdings_allocate(held, array == ARRAY_REMAINDER ? FOR_REMAINDERS : FOR_MOMENTS, total,
                              &all));
        int64_t offset = 0;
        for (int32_t t = 0; t < count; t++) {
            const int64_t bytes = missing_bytes(&tensors[t], array);
            if (bytes > 0) {
                tensors[t].arrays[array] = memory_part(all, offset, bytes);
                offset += bytes;
            }
        }
    }
    return INSTEP_OK;
}

instep_status state_read_masters(instep_device *device, const update_tensor *tensor, float *values)
{
    const instep_memory weights = tensor->arrays[ARRAY_WEIGHTS];
    if (tensor->variant.weight_type == INSTEP_FP32) {
        return device_read(device, weights, values);
    }
    u16 *halves = NULL;
    TRY(NEW_ARRAY(halves, 2 * tensor->count));
    i16 *remainders = (i16 *)halves + tensor->count;
    instep_status status = device_read(device, weights, halves);
    if (status == INSTEP_OK && tensor->variant.rule) {
        status = device_read(device, memory_part(tensor->arrays[ARRAY_REMAINDER], 0, weights.bytes),
                             remainders);
    }
    for (int64_t i = 0; i < tensor->count; i++) {
        values[i] = master_join(halves[i], remainders[i]);
    }
    free(halves);
    return status;
}

#include "single/update/state.h"

#include "base/arithmetic.h"
#include "base/array.h"

// The widest, so that every format is read exactly.
#define REAL_TYPE FP64
#include "update/formats.h"

#include <stdlib.h>

// 0 if the array is not held.
static int64_t array_bytes(const update_variant *variant, int array, int64_t count)
{
    const int format = variant->formats[array];
    const int64_t padded = round_up(count, is_bytes(format) ? BLOCK_ELEMENTS : STATE_PADDING);
    return format == ABSENT ? 0 : format_offset(format, padded);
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
    return tensor->arrays[array].handle ? 0
                                        : array_bytes(&tensor->variant, array, tensor->facts.count);
}

instep_status state_allocate(holdings *held, update_tensor *tensors, int32_t count)
{
    for (int array = ARRAY_REMAINDER; array < ARRAY_COUNT; array++) {
        int64_t total = 0;
        for (int32_t t = 0; t < count; t++) {
            total += missing_bytes(&tensors[t], array);
        }
        instep_memory all = {0};
        TRY(holdings_allocate(held, FOR_STATE, total, &all));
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

// ---- Reading

static double decode(int format, int remainder, const char *data, const char *remainders, i64 index)
{
    if (!is_bytes(format)) {
        return load_master(format, remainder, data, remainders, index);
    }
    const i64 run = index - index % BYTES_RUN;
    const u8 *codes = (const u8 *)data + format_offset(format, run);
    return bytes_decode(format, codes[bytes_to_base(run)], codes[index - run]);
}

instep_status stored_read(instep_device *device, const stored_array *stored, instep_dtype dtype,
                          void *values)
{
    if (stored->format == (int)dtype) {
        const int64_t bytes = stored->count * instep_dtype_size(dtype);
        return device_read(device, memory_part(stored->memory, 0, bytes), values);
    }
    const int64_t remainders_at = round_up(stored->memory.bytes, sizeof(double));
    char *data = NULL;
    TRY(NEW_ARRAY(data, remainders_at + stored->remainders.bytes));
    instep_status status = device_read(device, stored->memory, data);
    if (status == INSTEP_OK) {
        status = device_read(device, stored->remainders, data + remainders_at);
    }
    for (int64_t i = 0; status == INSTEP_OK && i < stored->count; i++) {
        store_real(dtype, values, i,
                   decode(stored->format, stored->remainder, data, data + remainders_at, i));
    }
    free(data);
    return status;
}

stored_array state_array(const update_tensor *tensor, int array)
{
    stored_array stored = {.memory = tensor->arrays[array],
                           .format = tensor->variant.formats[array],
                           .count = tensor->facts.count};
    if (array == ARRAY_WEIGHTS) {
        stored.remainders = tensor->arrays[ARRAY_REMAINDER];
        stored.remainder = tensor->variant.formats[ARRAY_REMAINDER];
    }
    return stored;
}

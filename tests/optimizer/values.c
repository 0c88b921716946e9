#include "optimizer/values.h"

#include "support/checks.h"

#include <stdlib.h>
#include <string.h>

uint32_t bits_of(float value)
{
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

float float_of(uint32_t bits)
{
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float visible_weight(instep_dtype dtype, float master)
{
    return dtype == INSTEP_BF16 ? float_of((bits_of(master) + 0x8000) & 0xffff0000) : master;
}

void *encode(instep_dtype dtype, const float *values, int64_t count)
{
    void *encoded = host_array(count, instep_dtype_size(dtype));
    if (dtype != INSTEP_BF16) {
        return memcpy(encoded, values, count * sizeof(float));
    }
    for (int64_t i = 0; i < count; i++) {
        assert_int_equal(bits_of(values[i]) & 0xffff, 0);
        ((uint16_t *)encoded)[i] = (uint16_t)(bits_of(values[i]) >> 16);
    }
    return encoded;
}

void write_floats(instep_device *device, const float *values, instep_dtype dtype,
                  instep_memory target)
{
    void *encoded = encode(dtype, values, target.bytes / instep_dtype_size(dtype));
    assert_ok(instep_device_write(device, encoded, target));
    free(encoded);
}

float *read_floats(instep_device *device, instep_dtype dtype, instep_memory source)
{
    void *encoded = host_array(source.bytes, 1);
    assert_ok(instep_device_read(device, source, encoded));
    if (dtype != INSTEP_BF16) {
        return encoded;
    }
    const int64_t count = source.bytes / instep_dtype_size(dtype);
    float *values = host_array(count, sizeof(float));
    for (int64_t i = 0; i < count; i++) {
        values[i] = float_of((uint32_t)((uint16_t *)encoded)[i] << 16);
    }
    free(encoded);
    return values;
}

int64_t element_count(instep_tensor tensor)
{
    return tensor.memory.bytes / instep_dtype_size(tensor.dtype);
}

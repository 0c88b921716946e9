// Floats on the host, to and from fp32 and bf16 on a device.
#pragma once

#include <instep/instep.h>

uint32_t bits_of(float value);
float float_of(uint32_t bits);

// What a weight of `dtype` shows of its master. bf16 rounds to nearest, with ties away from zero.
float visible_weight(instep_dtype dtype, float master);

// A new array, for free(). `dtype` must hold each value exactly.
void *encode(instep_dtype dtype, const float *values, int64_t count);

void write_floats(instep_device *device, const float *values, instep_dtype dtype,
                  instep_memory target);

// A new array, for free().
float *read_floats(instep_device *device, instep_dtype dtype, instep_memory source);

int64_t element_count(instep_tensor tensor);

// Numbers on the host, to and from any floating-point type on a device. The conversions share
// nothing with the library's.
#pragma once

#include <instep/instep.h>

uint32_t bits_of(float value);
float float_of(uint32_t bits);

// The value of these bits of a bf16 or an fp16.
float half_value(instep_dtype dtype, uint16_t bits);

// The distance from a value of `dtype` to the next, around `value`.
double spacing_at(instep_dtype dtype, double value);

// What a weight of `dtype` shows of its exact master. It rounds to nearest: bf16 with ties away
// from zero, and fp16 with ties to even.
float visible_weight(instep_dtype dtype, float master);

// A new array, for free(). `dtype` must hold each value exactly.
void *encode(instep_dtype dtype, const float *values, int64_t count);
void *encode_doubles(instep_dtype dtype, const double *values, int64_t count);

void write_floats(instep_device *device, const float *values, instep_dtype dtype,
                  instep_memory target);
void write_doubles(instep_device *device, const double *values, instep_dtype dtype,
                   instep_memory target);

// A new array, for free().
float *read_floats(instep_device *device, instep_dtype dtype, instep_memory source);
double *read_doubles(instep_device *device, instep_dtype dtype, instep_memory source);

int64_t element_count(instep_tensor tensor);

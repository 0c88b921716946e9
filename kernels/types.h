// Element types. Arithmetic is in fp32; bf16 is only stored.
#ifndef TYPES_H
#define TYPES_H

#include "prelude.h"

// The values of instep_dtype.
#define FP32 1
#define BF16 2
#define FP64 3
#define INT32 4
#define INT64 5
#define UINT8 6

#define FP32_INFINITY 0x7f800000U
#define BF16_NAN 0x7fc0U

// By the bits, which no compiler's option can reason away.
FUNCTION bool is_nan(float value)
{
    return (float_bits(value) & 0x7fffffffU) > FP32_INFINITY;
}

FUNCTION float bf16_to_float(u16 value)
{
    return bits_float((u32)value << 16);
}

// To nearest, ties to even.
FUNCTION u16 float_to_bf16(float value)
{
    const u32 bits = float_bits(value);
    return (u16)(is_nan(value) ? BF16_NAN : (bits + 0x7fffU + ((bits >> 16) & 1)) >> 16);
}

// `type` is FP32 or BF16. Where it is a constant, the test costs nothing.

FUNCTION float load_float(int type, GLOBAL const void *array, i64 index)
{
    return type == BF16 ? bf16_to_float(((GLOBAL const u16 *)array)[index])
                        : ((GLOBAL const float *)array)[index];
}

FUNCTION void store_float(int type, GLOBAL void *array, i64 index, float value)
{
    if (type == BF16) {
        ((GLOBAL u16 *)array)[index] = float_to_bf16(value);
    } else {
        ((GLOBAL float *)array)[index] = value;
    }
}

#endif

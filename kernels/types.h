// Element types. The 16-bit ones are only stored; arithmetic on them is in fp32.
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
#define FP16 7
#define UINT16 8 // Not one of them: the bits of a 16-bit element.

#define FP32_INFINITY 0x7f800000U
#define FP32_SIGN 0x80000000U
#define BF16_NAN 0x7fc0U
#define FP16_INFINITY 0x7c00U
#define FP16_NAN 0x7e00U

// A GPU divides several times faster in 32 bits.
FUNCTION u64 quotient(u64 value, u64 divisor)
{
    return (value | divisor) >> 32 == 0 ? (u32)value / (u32)divisor : value / divisor;
}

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

// An fp16's exponent and significand, moved to where an fp32 has them, are its value over 2^112.
FUNCTION float fp16_widen(u32 sign_bit, u32 moved)
{
    const u32 finite = float_bits(bits_float(moved) * 0x1p112F);
    return bits_float(sign_bit | (moved < FP16_INFINITY << 13 ? finite : moved | FP32_INFINITY));
}

FUNCTION float fp16_to_float(u16 value)
{
    return fp16_widen((value & 0x8000U) << 16, (value & 0x7fffU) << 13);
}

// To nearest, ties to even.
FUNCTION u16 float_to_fp16(float value)
{
    const u32 bits = float_bits(value) & ~FP32_SIGN;
    const u32 normal = (bits - (112U << 23) + 0xfffU + ((bits >> 13) & 1)) >> 13;
    // Adding a half leaves just the bits that a subnormal has, and rounds them.
    const u32 subnormal = float_bits(bits_float(bits) + 0.5F) - float_bits(0.5F);
    const u32 rounded = bits < float_bits(0x1p-14F) ? subnormal : normal;
    const u32 sign = (float_bits(value) & FP32_SIGN) >> 16;
    return (u16)(is_nan(value) ? FP16_NAN
                               : sign | (rounded < FP16_INFINITY ? rounded : FP16_INFINITY));
}

// Where `type` is a constant, the tests below cost nothing.

FUNCTION int type_size(int type)
{
    if (type == BF16 || type == FP16 || type == UINT16) {
        return 2;
    }
    return type == UINT8 ? 1 : type == FP64 || type == INT64 ? 8 : 4;
}

FUNCTION bool is_half(int type)
{
    return type == BF16 || type == FP16;
}

FUNCTION float half_to_float(int type, u16 value)
{
    return type == BF16 ? bf16_to_float(value) : fp16_to_float(value);
}

FUNCTION u16 float_to_half(int type, float value)
{
    return type == BF16 ? float_to_bf16(value) : float_to_fp16(value);
}

// For FP32, BF16 or FP16.
FUNCTION float load_float(int type, GLOBAL const void *array, i64 index)
{
    return is_half(type) ? half_to_float(type, ((GLOBAL const u16 *)array)[index])
                         : ((GLOBAL const float *)array)[index];
}

FUNCTION void store_float(int type, GLOBAL void *array, i64 index, float value)
{
    if (is_half(type)) {
        ((GLOBAL u16 *)array)[index] = float_to_half(type, value);
    } else {
        ((GLOBAL float *)array)[index] = value;
    }
}

#endif

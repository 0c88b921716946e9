// The type of the arithmetic, which is NUMBER, and conversions between it and the elements' bits.
#ifndef OPS_ELEMENTWISE_NUMBERS_H
#define OPS_ELEMENTWISE_NUMBERS_H

#include "rounding.h"

#define LARGEST_I64 ((i64)(~(u64)0 >> 1))

#if NUMBER == INT64
typedef i64 number;
#elif NUMBER == FP64
typedef double number;
#else
typedef float number;
#endif

FUNCTION number to_number(int type, u64 bits)
{
    switch (type) {
    case FP64:
        return (number)bits_double(bits);
    case FP32:
        return (number)bits_float((u32)bits);
    case BF16:
    case FP16:
        return (number)half_to_float(type, (u16)bits);
    case INT64:
        return (number)(i64)bits;
    default:
        return (number)(i32)bits;
    }
}

// For a value on its way to a 16-bit type.
FUNCTION float narrowed(number value)
{
#if NUMBER == INT64
    return round_to_odd(integer_to_odd(value));
#elif NUMBER == FP64
    return round_to_odd(value);
#else
    return value;
#endif
}

FUNCTION i64 to_integer(int type, number value)
{
#if NUMBER == INT64
    (void)type;
    return value;
#else
    const i64 most = type == INT64 ? LARGEST_I64 : type == INT32 ? 0x7fffffff : 0xff;
    const i64 least = type == UINT8 ? 0 : -most - 1;
    if (value >= (number)most) {
        return most;
    }
    if (value > (number)least) {
        return (i64)value;
    }
    return value <= (number)least ? least : 0;
#endif
}

FUNCTION u64 to_bits(int type, number value)
{
    switch (type) {
    case FP64:
        return double_bits((double)value);
    case FP32:
        return float_bits((float)value);
    case BF16:
    case FP16:
        return float_to_half(type, narrowed(value));
    case INT64:
        return (u64)to_integer(type, value);
    default:
        return (u64)to_integer(type, value) & 0xffffffffU >> (32 - 8 * type_size(type));
    }
}

#endif

// A master weight, held as a bf16 or fp16 weight and a remainder. The remainder's format says how:
//   REMAINDER_16  for bf16: the signed distance from the weight, in the master's last places.
//   Exact. FP32          for fp16: the difference itself, as fp16's subnormals rule out the former.
//   Exact. REMAINDER_8   the distance in 256ths of the weight's last place, rounded stochastically.
//   ABSENT        the weight itself is rounded stochastically.
//
// With a remainder, the weight is the master rounded to nearest. Ties go away from zero: with ties
// to even, an even weight would stand for one more master than a remainder can tell apart.
#ifndef UPDATE_MASTER_H
#define UPDATE_MASTER_H

#include "update/tables.h"

typedef struct split_master {
    u16 weight;
    u32 remainder; // In the low bits.
} split_master;

FUNCTION int exact_remainder(int type)
{
    return type == BF16 ? (int)REMAINDER_16 : FP32;
}

// An extended value is a bf16 or an fp16 with 16 more bits of significand. For bf16 that is an
// fp32.

FUNCTION u32 extended_infinity(int type)
{
    return type == BF16 ? FP32_INFINITY : FP16_INFINITY << 16;
}

FUNCTION u32 extend(int type, float value)
{
    if (type == BF16) {
        return is_nan(value) ? BF16_NAN << 16 : float_bits(value);
    }
    const u32 moved = float_bits(value * 0x1p-112F) & ~FP32_SIGN;
    const u32 magnitude = moved < FP16_INFINITY << 13 ? moved << 3 : FP16_INFINITY << 16;
    return is_nan(value) ? FP16_NAN << 16 : (float_bits(value) & FP32_SIGN) | magnitude;
}

FUNCTION float extended_value(int type, u32 bits)
{
    return type == BF16 ? bits_float(bits) : fp16_widen(bits & FP32_SIGN, (bits & ~FP32_SIGN) >> 3);
}

FUNCTION split_master master_split(int type, int remainder, float master, u32 noise)
{
    const u32 bits = extend(type, master) + (remainder == REMAINDER_8 ? noise >> 24 : 0);
    split_master result = {(u16)((bits + (remainder == ABSENT ? noise >> 16 : 0x8000U)) >> 16), 0};
    if (remainder == FP32) {
        const bool is_finite = (result.weight & 0x7fffU) < FP16_INFINITY;
        result.remainder = is_finite ? float_bits(master - fp16_to_float(result.weight)) : 0;
    } else if (remainder != ABSENT) {
        result.remainder = remainder == REMAINDER_8 ? bits >> 8 & 0xffU : bits & 0xffffU;
    }
    return result;
}

FUNCTION float master_join(int type, int remainder, split_master held)
{
    const float weight = half_to_float(type, held.weight);
    if (remainder == ABSENT || remainder == FP32) {
        return held.remainder == 0 ? weight : weight + bits_float(held.remainder);
    }
    const u32 bits = (u32)held.weight << 16;
    const u32 distance = (u32)(i32)(i16)(held.remainder << (remainder == REMAINDER_8 ? 8 : 0));
    // A weight that was overwritten from outside sits on a stale remainder. Below zero or above
    // infinity, that would make a NaN.
    const bool wraps = (bits & ~FP32_SIGN) + distance > extended_infinity(type);
    return extended_value(type, wraps ? bits : bits + distance);
}

#endif

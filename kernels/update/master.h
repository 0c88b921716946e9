// An exact fp32 master in the space of a bf16 weight and 16 more bits.
//
// The weight is the master rounded to nearest, and the remainder is the signed distance between the
// two, in the master's last places. Ties go away from zero: with ties to even, an even weight would
// stand for 65,537 masters, one more than a remainder can tell apart.
#ifndef UPDATE_MASTER_H
#define UPDATE_MASTER_H

#include "types.h"

FUNCTION u16 master_weight(float master)
{
    return (u16)(is_nan(master) ? BF16_NAN : (float_bits(master) + 0x8000U) >> 16);
}

FUNCTION i16 master_remainder(float master)
{
    return (i16)(is_nan(master) ? 0 : float_bits(master) & 0xffffU);
}

FUNCTION float master_join(u16 weight, i16 remainder)
{
    const u32 bits = (u32)weight << 16;
    // A weight that was overwritten from outside sits on a stale remainder. Below zero or above
    // infinity, that would make a NaN.
    const bool wraps = (bits & 0x7fffffffU) + (u32)(i32)remainder > FP32_INFINITY;
    return bits_float(wraps ? bits : bits + (u32)(i32)remainder);
}

#endif

// Reaching a 16-bit type with one rounding, by way of fp32.
#ifndef ROUNDING_H
#define ROUNDING_H

#include "types.h"

// Rounding "to odd" cuts, and sets the last bit if anything was cut. The result is on the same side
// of every narrower type's ties as the value, which rounding to nearest would not be.

FUNCTION float round_to_odd(double value)
{
    const float nearest = (float)value;
    const bool went_outward = value < 0 ? nearest < value : nearest > value;
    return bits_float((float_bits(nearest) - went_outward) | (nearest != value));
}

FUNCTION double integer_to_odd(i64 value)
{
    const i64 exact = (i64)1 << 53;
    const i64 cut = value > exact || value < -exact ? value & 0x7ff : 0;
    return (double)((value - cut) | (cut ? 0x800 : 0));
}

// An element of any type of float, as the fp32 to store as `target`.
FUNCTION float load_element(int source, int target, GLOBAL const void *array, i64 index)
{
    if (source != FP64) {
        return load_float(source, array, index);
    }
    const double value = ((GLOBAL const double *)array)[index];
    return is_half(target) ? round_to_odd(value) : (float)value;
}

#endif

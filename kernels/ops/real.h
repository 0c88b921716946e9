// Elements of FP32 or FP64. Where `type` is a constant, the tests cost nothing.
#ifndef OPS_REAL_H
#define OPS_REAL_H

#include "types.h"

FUNCTION double real_at(int type, GLOBAL const void *array, i64 index)
{
    return type == FP64 ? ((GLOBAL const double *)array)[index]
                        : ((GLOBAL const float *)array)[index];
}

FUNCTION void set_real(int type, GLOBAL void *array, i64 index, double value)
{
    if (type == FP64) {
        ((GLOBAL double *)array)[index] = value;
    } else {
        ((GLOBAL float *)array)[index] = (float)value;
    }
}

#endif

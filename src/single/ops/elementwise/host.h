// The CPU's twins of the element-wise kernels.
#pragma once

#include "single/runtime/host_kernel.h"

#include "types.h"

// By the type of their arithmetic.
extern host_function *const *const map_in_fp32;
extern host_function *const *const map_in_fp64;
extern host_function *const *const map_in_int64;

extern host_function *const *const transpose_on_host;

FUNCTION u64 load_bits(int type, const void *array, i64 index)
{
    switch (type_size(type)) {
    case 8:
        return ((const u64 *)array)[index];
    case 4:
        return ((const u32 *)array)[index];
    case 2:
        return ((const u16 *)array)[index];
    default:
        return ((const u8 *)array)[index];
    }
}

FUNCTION void store_bits(int type, void *array, i64 index, u64 bits)
{
    switch (type_size(type)) {
    case 8:
        ((u64 *)array)[index] = bits;
        break;
    case 4:
        ((u32 *)array)[index] = (u32)bits;
        break;
    case 2:
        ((u16 *)array)[index] = (u16)bits;
        break;
    default:
        ((u8 *)array)[index] = (u8)bits;
    }
}

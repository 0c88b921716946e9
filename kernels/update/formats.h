// Between an array's elements and `real`, the type of the arithmetic: REAL_TYPE, or else fp32.
// Where a format is a constant, the tests here cost nothing.
#ifndef UPDATE_FORMATS_H
#define UPDATE_FORMATS_H

#include "update/bytes.h"
#include "update/master.h"
#include "update/noise.h"

#ifndef REAL_TYPE
#define REAL_TYPE FP32
#endif

#if REAL_TYPE == FP64
typedef double real;
#define REAL_VALUES(constants) ((constants)->wide)
#else
typedef float real;
#define REAL_VALUES(constants) ((constants)->narrow)
#endif

// Where element `index` is, in bytes. For the 8-bit formats, that is its code.
FUNCTION i64 format_offset(int format, i64 index)
{
    const i64 bases = is_bytes(format) ? (i64)((u64)index / BLOCK_ELEMENTS) : 0;
    return index * format_size(format) + bases * (BYTES_IN_BLOCK - BLOCK_ELEMENTS);
}

FUNCTION u64 load_bits(int size, GLOBAL const void *array, i64 index)
{
    return size == 8   ? ((GLOBAL const u64 *)array)[index]
           : size == 4 ? ((GLOBAL const u32 *)array)[index]
           : size == 2 ? ((GLOBAL const u16 *)array)[index]
                       : ((GLOBAL const u8 *)array)[index];
}

FUNCTION void store_bits(int size, GLOBAL void *array, i64 index, u64 bits)
{
    if (size == 8) {
        ((GLOBAL u64 *)array)[index] = bits;
    } else if (size == 4) {
        ((GLOBAL u32 *)array)[index] = (u32)bits;
    } else if (size == 2) {
        ((GLOBAL u16 *)array)[index] = (u16)bits;
    } else {
        ((GLOBAL u8 *)array)[index] = (u8)bits;
    }
}

// These four take FP64, FP32, BF16 or FP16, and round to nearest.

FUNCTION real bits_real(int type, u64 bits)
{
    if (type == FP64) {
        return (real)bits_double(bits);
    }
    return type == FP32 ? bits_float((u32)bits) : half_to_float(type, (u16)bits);
}

FUNCTION u64 real_bits(int type, real value)
{
    if (type == FP64) {
        return double_bits((double)value);
    }
    return type == FP32 ? float_bits((float)value) : float_to_half(type, (float)value);
}

FUNCTION real load_real(int type, GLOBAL const void *array, i64 index)
{
    return type == FP64 ? (real)((GLOBAL const double *)array)[index]
                        : load_float(type, array, index);
}

FUNCTION void store_real(int type, GLOBAL void *array, i64 index, real value)
{
    if (type == FP64) {
        ((GLOBAL double *)array)[index] = value;
    } else {
        store_float(type, array, index, (float)value);
    }
}

// A weight of any type with its remainder. With none, these also serve state in bf16.

FUNCTION real load_master(int type, int remainder, GLOBAL const void *weights,
                          GLOBAL const void *remainders, i64 index)
{
    if (!is_half(type) || remainder == ABSENT) {
        return load_real(type, weights, index);
    }
    const split_master held = {((GLOBAL const u16 *)weights)[index],
                               (u32)load_bits(format_size(remainder), remainders, index)};
    return master_join(type, remainder, held);
}

FUNCTION void store_master(int type, int remainder, GLOBAL void *weights, GLOBAL void *remainders,
                           i64 index, real master, u32 noise)
{
    if (!is_half(type)) {
        store_real(type, weights, index, master);
        return;
    }
    const split_master held = master_split(type, remainder, (float)master, noise);
    ((GLOBAL u16 *)weights)[index] = held.weight;
    if (remainder != ABSENT) {
        store_bits(format_size(remainder), remainders, index, held.remainder);
    }
}

// Where an element of a FACTORED array finds its two factors.
typedef struct factor_place {
    GLOBAL const real *factors; // Its matrix's.
    i64 row;
    i64 column;
} factor_place;

// `index` is in the whole tensor.
FUNCTION factor_place find_factors(GLOBAL const segment *part, GLOBAL const void *array, i64 index)
{
    const i64 line = index / part->columns;
    const i64 matrix = line < part->rows ? 0 : line / part->rows;
    const factor_place place = {(GLOBAL const real *)array + matrix * (part->rows + part->columns),
                                line - matrix * part->rows, index - line * part->columns};
    return place;
}

// Goes on by `count` elements, but no further than the start of the next row.
FUNCTION void pass_factors(GLOBAL const segment *part, i64 count, factor_place *place)
{
    place->column += count;
    if (place->column >= part->columns) {
        place->column = 0;
        if (++place->row == part->rows) {
            place->row = 0;
            place->factors += part->rows + part->columns;
        }
    }
}

#endif

// Loads and stores of four neighbouring elements, for CUDA and OpenCL.
//
// `count` says how many of the four exist. WHOLE says that all do and are aligned, so that they
// move in one instruction. Pass it as a constant: a test between two loads would make the second
// wait for the first.
#ifndef UPDATE_QUADS_H
#define UPDATE_QUADS_H

#include "update/tables.h"

enum { WHOLE = QUAD + 1 };

FUNCTION bool quad_is_aligned(int type, GLOBAL const char *address)
{
    return (u64)address % (QUAD * type_size(type)) == 0;
}

#define QUAD_ACCESS(load, store, scalar, vector)                                                   \
    FUNCTION void load(GLOBAL const char *address, int count, scalar *values)                      \
    {                                                                                              \
        if (count == WHOLE) {                                                                      \
            const vector quad = *(GLOBAL const vector *)address;                                   \
            values[0] = quad.x, values[1] = quad.y, values[2] = quad.z, values[3] = quad.w;        \
            return;                                                                                \
        }                                                                                          \
        for (int i = 0; i < QUAD; i++) {                                                           \
            values[i] = i < count ? ((GLOBAL const scalar *)address)[i] : 0;                       \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    FUNCTION void store(GLOBAL char *address, int count, const scalar *values)                     \
    {                                                                                              \
        if (count == WHOLE) {                                                                      \
            vector quad;                                                                           \
            quad.x = values[0], quad.y = values[1], quad.z = values[2], quad.w = values[3];        \
            *(GLOBAL vector *)address = quad;                                                      \
            return;                                                                                \
        }                                                                                          \
        for (int i = 0; i < QUAD; i++) {                                                           \
            if (i < count) {                                                                       \
                ((GLOBAL scalar *)address)[i] = values[i];                                         \
            }                                                                                      \
        }                                                                                          \
    }

QUAD_ACCESS(load_floats, store_floats, float, float4)
QUAD_ACCESS(load_halves, store_halves, u16, ushort4)

// Elements that do not exist read as 0.
FUNCTION void load_as_floats(int type, GLOBAL const char *address, int count, float *values)
{
    if (type == FP32) {
        load_floats(address, count, values);
        return;
    }
    u16 halves[QUAD];
    load_halves(address, count, halves);
    for (int i = 0; i < QUAD; i++) {
        values[i] = bf16_to_float(halves[i]);
    }
}

#endif

// A strip is the WIDTH neighbouring elements of one array that a thread takes, as they lie in
// memory. For CUDA and OpenCL. Every `size`, in bytes an element, is a constant.
#ifndef UPDATE_STRIPS_H
#define UPDATE_STRIPS_H

#include "update/formats.h"

typedef struct strip {
    u32 words[WIDTH * sizeof(real) / 4];
} strip;

FUNCTION u64 strip_get(const strip *from, int size, int index)
{
    const u32 word = from->words[index * size / 4];
    if (size == 8) {
        return word | (u64)from->words[2 * index + 1] << 32;
    }
    return size == 4 ? word : word >> index * size % 4 * 8 & ((1U << 8 * size) - 1);
}

// From the first element to the last.
FUNCTION void strip_put(strip *into, int size, int index, u64 bits)
{
    u32 *word = &into->words[index * size / 4];
    // An addition, as a GPU can shift and add in one instruction.
    *word = (index * size % 4 == 0 ? 0 : *word) + ((u32)bits << index * size % 4 * 8);
    if (size == 8) {
        word[1] = (u32)(bits >> 32);
    }
}

// A whole strip that is aligned moves in as few instructions as can be.

FUNCTION bool strip_is_aligned(int size, GLOBAL const char *address)
{
    return (u64)address % (WIDTH * size < 16 ? WIDTH * size : 16) == 0;
}

FUNCTION void load_whole(int size, GLOBAL const char *address, strip *into)
{
    u32 *words = into->words;
    if (WIDTH * size == 4) {
        words[0] = *(GLOBAL const u32 *)address;
    } else if (WIDTH * size == 8) {
        const uint2 two = *(GLOBAL const uint2 *)address;
        words[0] = two.x, words[1] = two.y;
    }
    UNROLLED
    for (int i = 0; i < WIDTH * size / 16; i++, words += 4) {
        const uint4 four = ((GLOBAL const uint4 *)address)[i];
        words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
    }
}

FUNCTION void store_whole(int size, GLOBAL char *address, const strip *from)
{
    const u32 *words = from->words;
    if (WIDTH * size == 4) {
        *(GLOBAL u32 *)address = words[0];
    } else if (WIDTH * size == 8) {
        uint2 two;
        two.x = words[0], two.y = words[1];
        *(GLOBAL uint2 *)address = two;
    }
    UNROLLED
    for (int i = 0; i < WIDTH * size / 16; i++, words += 4) {
        uint4 four;
        four.x = words[0], four.y = words[1], four.z = words[2], four.w = words[3];
        ((GLOBAL uint4 *)address)[i] = four;
    }
}

// Any other moves an element at a time. Only the first `count` exist, and the rest read as 0.

FUNCTION void load_some(int size, GLOBAL const char *address, int count, strip *into)
{
    UNROLLED
    for (int i = 0; i < WIDTH; i++) {
        strip_put(into, size, i, i < count ? load_bits(size, address, i) : 0);
    }
}

FUNCTION void store_some(int size, GLOBAL char *address, int count, const strip *from)
{
    UNROLLED
    for (int i = 0; i < WIDTH; i++) {
        if (i < count) {
            store_bits(size, address, i, strip_get(from, size, i));
        }
    }
}

#endif

// The random bits of stochastic rounding. They depend on the tensor's seed, its step count, the
// element's place in the whole tensor and the array, and so on nothing that a layout can change.
#ifndef UPDATE_NOISE_H
#define UPDATE_NOISE_H

#include "prelude.h"

// The last step of Steele, Lea and Flood's SplitMix.
FUNCTION u64 noise_mix(u64 bits)
{
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

FUNCTION u64 noise_key(u64 seed, i64 step)
{
    return noise_mix(noise_mix(seed) + (u64)step);
}

FUNCTION u32 noise_factor(int array)
{
    return (u32)noise_mix((u64)array) | 1;
}

// Use the top bits. The key is well mixed and new in every step, so a little mixing does here; and
// all but the last product is shared among an element's arrays. Only the index's low half counts.
FUNCTION u32 noise_at(u64 key, u32 index, int array)
{
    const u32 spread = (index + (u32)key) * 0x9e3779b1U;
    return (spread ^ spread >> 15 ^ (u32)(key >> 32)) * noise_factor(array);
}

#endif

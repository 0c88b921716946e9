// Random numbers that depend only on a seed and a position, so that every rank draws the same.
#pragma once

#include <stdint.h>

// The `position`th value of SplitMix64 from `seed`. It also serves as another stream's seed.
static inline uint64_t random_at(uint64_t seed, uint64_t position)
{
    uint64_t bits = seed + (position + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

// Uniform in [-1, 1).
static inline float uniform_at(uint64_t seed, uint64_t position)
{
    return (float)(random_at(seed, position) >> 40) * 0x1p-23F - 1;
}

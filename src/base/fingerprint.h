// Short values by which ranks notice that they differ. The ranks add them up, so nearby inputs
// must not give nearby fingerprints.
#pragma once

#include <stdint.h>

// Start from 0.
static inline uint64_t fingerprint_add(uint64_t fingerprint, uint64_t word)
{
    for (int round = 0; round < 2; round++) {
        fingerprint = ((fingerprint ^ word) + 1) * 0x9e3779b97f4a7c15U;
        fingerprint ^= fingerprint >> 29;
    }
    return fingerprint;
}

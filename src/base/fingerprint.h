// Short values by which ranks notice that they differ. The ranks add them up, so nearby inputs
// must not give nearby fingerprints.
#pragma once

#include <stdint.h>
#include <string.h>

// Start from 0.
static inline uint64_t fingerprint_add(uint64_t fingerprint, uint64_t word)
{
    for (int round = 0; round < 2; round++) {
        fingerprint = ((fingerprint ^ word) + 1) * 0x9e3779b97f4a7c15U;
        fingerprint ^= fingerprint >> 29;
    }
    return fingerprint;
}

static inline uint64_t fingerprint_bytes(uint64_t fingerprint, const void *data, size_t bytes)
{
    for (size_t offset = 0; offset < bytes; offset += sizeof fingerprint) {
        uint64_t word = 0;
        const size_t left = bytes - offset;
        memcpy(&word, (const char *)data + offset, left < sizeof word ? left : sizeof word);
        fingerprint = fingerprint_add(fingerprint, word);
    }
    return fingerprint;
}

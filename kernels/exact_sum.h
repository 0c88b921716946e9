// A sum of doubles that is exact, and so the same in any order.
//
// It is one long fixed-point number that spans every exponent. Each word takes 32 bits of it, in
// two's complement, and the carries wait until the end: that leaves room for 2^31 terms. Two such
// sums add up word by word.
#ifndef EXACT_SUM_H
#define EXACT_SUM_H

#include "prelude.h"

enum {
    EXACT_DIGIT_BITS = 32,
    EXACT_DIGITS = 66,
    EXACT_INFINITIES = EXACT_DIGITS, // Counts the positive ones, then the negative. A NaN is both.
    EXACT_WORDS = EXACT_INFINITIES + 2,
};

#define FP64_SIGN ((u64)1 << 63)
#define FP64_INFINITY_BITS ((u64)0x7ff << 52)

// These order as the sizes do, with a NaN above infinity.
FUNCTION u64 magnitude_bits(double value)
{
    return double_bits(value) & ~FP64_SIGN;
}

// Threads may add to one sum at once.
// NOLINTNEXTLINE(readability-non-const-parameter): the check does not see atomic writes.
FUNCTION void exact_sum_add(GLOBAL u64 *sum, double term)
{
    const u64 magnitude = magnitude_bits(term);
    if (magnitude >= FP64_INFINITY_BITS) {
        atomic_add_u64(sum + EXACT_INFINITIES, (u64)(term < 0 ? 0 : 1));
        atomic_add_u64(sum + EXACT_INFINITIES + 1, (u64)(term > 0 ? 0 : 1));
        return;
    }
    const u64 hidden_bit = (u64)1 << 52;
    const bool is_normal = magnitude >= hidden_bit;
    const u32 exponent = is_normal ? (u32)(magnitude >> 52) : 1;
    const u64 significand = is_normal ? magnitude % hidden_bit + hidden_bit : magnitude;
    const u32 shift = exponent % EXACT_DIGIT_BITS;
    const u64 above = significand >> (EXACT_DIGIT_BITS - shift);
    const u64 digits[] = {(u32)(significand << shift), (u32)above, above >> EXACT_DIGIT_BITS};
    for (int i = 0; i < 3; i++) {
        if (digits[i] != 0) {
            atomic_add_u64(sum + exponent / EXACT_DIGIT_BITS + i,
                           term < 0 ? 0 - digits[i] : digits[i]);
        }
    }
}

// The finite terms' sum times `sign`, unless that is negative; then -1.
FUNCTION double exact_sum_size(GLOBAL const u64 *sum, i64 sign)
{
    double size = 0;
    i64 carry = 0;
    for (int place = 0; place <= EXACT_DIGITS; place++) {
        const i64 word = carry + (place < EXACT_DIGITS ? sign * (i64)sum[place] : 0);
        const u32 digit = (u32)word;
        carry = (word - digit) / ((i64)1 << EXACT_DIGIT_BITS);
        // A significand with the biased exponent e counts 2^(e - 1075).
        size += digit == 0 ? 0 : ldexp((double)digit, place * EXACT_DIGIT_BITS - 1075);
    }
    return carry < 0 ? -1 : size;
}

// To within a unit in the last place.
FUNCTION double exact_sum_value(GLOBAL const u64 *sum)
{
    const double infinity = bits_double(FP64_INFINITY_BITS);
    const double above = sum[EXACT_INFINITIES] > 0 ? infinity : 0;
    const double below = sum[EXACT_INFINITIES + 1] > 0 ? infinity : 0;
    if (above + below > 0) {
        return above - below;
    }
    const double size = exact_sum_size(sum, 1);
    return size < 0 ? -exact_sum_size(sum, -1) : size;
}

#endif

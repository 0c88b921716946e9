// Functions in fp64 that give the same bits on every backend, as the vendors' libraries do not.
// They use only + - * /, and are right to a few units in the last place.
#ifndef PORTABLE_MATH_H
#define PORTABLE_MATH_H

#include "prelude.h"

#define FP64_INFINITY bits_double((u64)0x7ff << 52)
#define FP64_NAN bits_double((u64)0xfff << 51)

// ln 2 in two parts. The first is short, so that its multiples are exact.
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33

FUNCTION double two_to_the(i64 exponent)
{
    return bits_double((u64)(exponent + 1023) << 52);
}

FUNCTION double portable_exp(double x)
{
    if (!(x > -746 && x < 710)) {
        return x < 0 ? 0 : x * FP64_INFINITY;
    }
    const i64 doublings = (i64)(x / LN2_HIGH + (x < 0 ? -0.5 : 0.5));
    const double rest = x - (double)doublings * LN2_HIGH - (double)doublings * LN2_LOW;
    double series = 1;
    for (int term = 14; term > 0; term--) {
        series = 1 + series * rest / term;
    }
    // In two halves, as one factor could be out of range.
    return series * two_to_the(doublings / 2) * two_to_the(doublings - doublings / 2);
}

FUNCTION double portable_log(double x)
{
    if (!(x > 0 && x < FP64_INFINITY)) {
        return x == 0 ? -FP64_INFINITY : x > 0 ? x : FP64_NAN;
    }
    const i64 lift = x < 0x1p-1000 ? 100 : 0;
    const u64 bits = double_bits(x * two_to_the(lift));
    // x is 2^doublings times a number between the roots of 1/2 and 2.
    const i64 doublings = (i64)((bits + double_bits(1.0) - double_bits(0.70710678)) >> 52) - 1023;
    const double rest = bits_double(bits - ((u64)doublings << 52));
    const double ratio = (rest - 1) / (rest + 1);
    double series = 0;
    for (int term = 23; term > 0; term -= 2) {
        series = series * ratio * ratio + 2.0 / term;
    }
    const double whole = (double)(doublings - lift);
    return whole * LN2_HIGH + (whole * LN2_LOW + ratio * series);
}

// The whole part of the exponent is done by squaring, which can lose a unit for each of its units.
FUNCTION double portable_power(double base, double exponent)
{
    const double size = exponent < 0 ? -exponent : exponent;
    const i64 whole = size < 0x1p62 ? (i64)size : 0;
    const double fraction = size - (double)whole;
    double result = fraction == 0 || base == 1 ? 1 : portable_exp(fraction * portable_log(base));
    for (i64 bits = whole; bits > 0; bits /= 2) {
        result *= bits % 2 ? base : 1;
        base *= base;
    }
    return exponent < 0 ? 1 / result : result;
}

#endif

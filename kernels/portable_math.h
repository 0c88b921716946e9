// Functions in fp64 that give the same bits on every backend, as the vendors' libraries do not.
// They use only + - * /, and are right to a few units in the last place.
//
// WebGPU runs this text too, so it keeps to the C that src/single/calculator/program.h describes.
#ifndef PORTABLE_MATH_H
#define PORTABLE_MATH_H

#include "prelude.h"

#define FP64_INFINITY bits_double((u64)0x7ff << 52)
#define FP64_NAN bits_double((u64)0xfff << 51)

// ln 2 in two parts. The first is short, so that its multiples are exact.
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33

// ---- These three are instructions of the calculator, which has its own code for them.

FUNCTION double two_to_the(i64 exponent)
{
    return bits_double((u64)(exponent + 1023) << 52);
}

// The power of two at or below a positive, normal number.
FUNCTION double exponent_of(double x)
{
    return (double)((i64)(double_bits(x) >> 52) - 1023);
}

// factor * base^whole, by squaring. That can lose a unit in the last place for each of `whole`.
FUNCTION double times_whole_power(double base, double whole, double factor)
{
    for (i64 bits = (i64)whole; bits > 0; bits /= 2) {
        factor *= bits % 2 ? base : 1;
        base *= base;
    }
    return factor;
}

// ---- The functions

FUNCTION double portable_exp(double x)
{
    if (!(x > -746 && x < 710)) {
        return x < 0 ? 0 : x * FP64_INFINITY;
    }
    const double doublings = trunc(x / LN2_HIGH + (x < 0 ? -0.5 : 0.5));
    const double rest = x - doublings * LN2_HIGH - doublings * LN2_LOW;
    double series = 1;
    for (int term = 14; term > 0; term--) {
        series = 1 + series * rest / term;
    }
    // In two halves, as one factor could be out of range.
    const double first = trunc(doublings / 2);
    return series * two_to_the((i64)first) * two_to_the((i64)(doublings - first));
}

FUNCTION double portable_log(double x)
{
    if (!(x > 0 && x < FP64_INFINITY)) {
        return x == 0 ? -FP64_INFINITY : x > 0 ? x : FP64_NAN;
    }
    const double lift = x < 0x1p-1000 ? 100 : 0;
    const double lifted = x * two_to_the((i64)lift);
    double doublings = exponent_of(lifted);
    double rest = lifted / two_to_the((i64)doublings);
    // So that the rest is between the roots of 1/2 and 2.
    if (rest >= 1.41421356) {
        rest /= 2;
        doublings++;
    }
    const double ratio = (rest - 1) / (rest + 1);
    double series = 0;
    for (int term = 23; term > 0; term -= 2) {
        series = series * ratio * ratio + 2.0 / term;
    }
    const double whole = doublings - lift;
    return whole * LN2_HIGH + (whole * LN2_LOW + ratio * series);
}

FUNCTION double portable_power(double base, double exponent)
{
    const double size = exponent < 0 ? -exponent : exponent;
    const double whole = size < 0x1p62 ? trunc(size) : 0;
    const double fraction = size - whole;
    const double part =
        fraction == 0 || base == 1 ? 1 : portable_exp(fraction * portable_log(base));
    const double result = times_whole_power(base, whole, part);
    return exponent < 0 ? 1 / result : result;
}

#endif

// What is done to an element around any rule.
#ifndef UPDATE_WRAPPERS_H
#define UPDATE_WRAPPERS_H

#include "update/formats.h"

FUNCTION bool pass_is_the_rules(int pass)
{
    return pass < MAX_PASSES;
}

// Whether it stores the visible weights alone.
FUNCTION bool pass_only_shows(int pass)
{
    return pass >= PASS_EVALUATE;
}

// Whether it stores the array rounded to nearest, with no remainder. A weight with no master lies
// on its grid, so to nearest would lose the whole of SAM's small move.
FUNCTION bool stores_nearest(int pass, u64 formats, int array)
{
    const bool is_on_grid = format_in(formats, ARRAY_REMAINDER) == ABSENT;
    return array == ARRAY_DIRECTION ||
           (pass_only_shows(pass) && !(pass == PASS_PERTURB && is_on_grid));
}

FUNCTION bool limits_gradients(real limit)
{
    return limit < bits_float(FP32_INFINITY);
}

// A NaN stays.
FUNCTION real limited(real gradient, real limit)
{
    return gradient > limit ? limit : gradient < -limit ? -limit : gradient;
}

// Lookahead's new weight, slow and fast alike. With no lag it is just the weight.
FUNCTION real looked_back(real weight, real slow, real lag)
{
    return weight - lag * (weight - slow);
}

// An average starts at 0, so with a gain of 1 it becomes just the weight.
FUNCTION real averaged(real average, real weight, real gain)
{
    return average + gain * (weight - average);
}

#endif

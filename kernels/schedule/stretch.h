// A schedule as the device sees it: curves, each of which acts during a stretch of steps. The value
// at a step is the product of those that act then.
//
// WebGPU runs stretch_value too, so that keeps to the C that src/single/calculator/program.h
// describes.
#ifndef SCHEDULE_STRETCH_H
#define SCHEDULE_STRETCH_H

#include "schedule/cosine.h"

// The first four stay at `to` after `length` steps.
enum {
    CURVE_FLAT,
    CURVE_LINE,
    CURVE_POWER, // What is left of the way, to the power `shape`.
    CURVE_ROOT,  // The square root of the way so far.
    CURVE_COSINE,
    CURVE_RESTARTS,  // Cosines, each `shape` times as long as the last.
    CURVE_TRIANGLES, // There and back in `length` steps, of which the share `shape` go there.
    CURVE_FADING,    // The same, but `gamma` shrinks them at each step, not at each cycle.
    CURVE_GEOMETRIC, // One more factor of `gamma` after each `length` steps.
};

// At most one stretch at a time gives a value.
enum {
    ROLE_FACTOR,
    ROLE_VALUE,    // It takes the place of the value that was set.
    ROLE_FROM_SET, // The same, with that value for `from`.
};

// Steps are doubles, so that they can be infinite, or lie between two whole ones.
typedef struct stretch {
    double begin; // It acts from this step on, and before `end`.
    double end;
    double origin; // Its clock is 0 at this step, and stands still from `stop` on.
    double stop;
    double from;
    double to;
    double length;
    double shape;
    double gamma;
    u32 curve;
    u32 role;
} stretch;

FUNCTION bool stretch_acts(GLOBAL const stretch *part, double step)
{
    return part->begin <= step && step < part->end;
}

FUNCTION double stretch_clock(GLOBAL const stretch *part, double step)
{
    return (step < part->stop ? step : part->stop) - part->origin;
}

// Rounding never takes it past either end, which may be the edge of a hyperparameter's range.
FUNCTION double between(double near, double far, double share)
{
    const double value = near + (far - near) * share;
    return share >= 1 || (near < far ? value > far : value < far) ? far : value;
}

FUNCTION double share_of_restart(GLOBAL const stretch *part, double clock)
{
    double period = part->length;
    if (part->shape == 1) {
        clock -= period * trunc(clock / period);
    }
    while (part->shape > 1 && clock >= period) {
        clock -= period;
        period *= part->shape;
    }
    return clock / period;
}

FUNCTION double height_of_triangle(GLOBAL const stretch *part, double clock)
{
    const double cycles = trunc(clock / part->length);
    const double share = (clock - cycles * part->length) / part->length;
    const double height =
        share <= part->shape ? share / part->shape : (1 - share) / (1 - part->shape);
    return height * portable_power(part->gamma, part->curve == CURVE_FADING ? clock : cycles);
}

// Curves that die away are measured from `to`, where their small values keep their digits.
FUNCTION double stretch_value(GLOBAL const stretch *part, double step, double set)
{
    const double from = part->role == ROLE_FROM_SET ? set : part->from;
    const double clock = stretch_clock(part, step);
    const double lengths = part->length > 0 ? clock / part->length : 1;
    const double share = lengths < 1 ? lengths : 1;
    switch (part->curve) {
    case CURVE_LINE:
        return between(from, part->to, share);
    case CURVE_POWER:
        return between(part->to, from, portable_power(1 - share, part->shape));
    case CURVE_ROOT:
        return between(part->to, from, 1 - square_root(share));
    case CURVE_COSINE:
        return between(part->to, from, raised_cosine(lengths));
    case CURVE_RESTARTS:
        return between(part->to, from, raised_cosine(share_of_restart(part, clock)));
    case CURVE_TRIANGLES:
    case CURVE_FADING:
        return between(from, part->to, height_of_triangle(part, clock));
    case CURVE_GEOMETRIC:
        return portable_power(part->gamma, trunc(lengths));
    default:
        return part->to;
    }
}

FUNCTION double scheduled_value(GLOBAL const stretch *parts, i64 count, double step, double set)
{
    double value = set;
    double factor = 1;
    for (i64 i = 0; i < count; i++) {
        if (stretch_acts(&parts[i], step)) {
            const double given = stretch_value(&parts[i], step, set);
            factor *= parts[i].role == ROLE_FACTOR ? given : 1;
            value = parts[i].role == ROLE_FACTOR ? value : given;
        }
    }
    return value * factor;
}

#endif

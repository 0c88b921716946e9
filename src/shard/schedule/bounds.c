// The least and the most that a schedule can give, found without taking its steps.
#include "shard/schedule/schedule.h"

// No run gets this far.
static const double horizon = 0x1p53;

static interval spanning(double a, double b)
{
    return (interval){fmin(a, b), fmax(a, b)};
}

static interval joined(interval a, interval b)
{
    return (interval){fmin(a.least, b.least), fmax(a.most, b.most)};
}

static bool turns_back(const stretch *part, double last)
{
    switch (part->curve) {
    case CURVE_COSINE:
    case CURVE_RESTARTS:
        return stretch_clock(part, last) >= part->length;
    case CURVE_TRIANGLES:
    case CURVE_FADING:
        return true;
    default:
        return false;
    }
}

static interval part_bounds(const stretch *part, const driver *mover, interval steps, double set)
{
    if (mover->callback) {
        return (interval){1, 1};
    }
    if (mover->is_plateau) {
        return (interval){plateau_least_scale(&mover->watch, set), part->to};
    }
    if (turns_back(part, steps.most)) {
        return spanning(part->role == ROLE_FROM_SET ? set : part->from, part->to);
    }
    return spanning(stretch_value(part, steps.least, set), stretch_value(part, steps.most, set));
}

// From `step` until the next part begins or ends.
static interval phase_from(const schedule *asked, double step)
{
    double next = horizon;
    for (int64_t i = 0; i < asked->count; i++) {
        const stretch *part = &asked->parts[i];
        next = part->begin > step ? fmin(next, part->begin) : next;
        next = part->end > step ? fmin(next, part->end) : next;
    }
    return (interval){step, next - 1};
}

// It multiplies in the order that scheduled_value() does, so that it rounds alike.
static interval phase_bounds(const schedule *asked, interval steps, double set)
{
    interval value = {set, set};
    interval factor = {1, 1};
    for (int64_t i = 0; i < asked->count; i++) {
        const stretch *part = &asked->parts[i];
        if (!stretch_acts(part, steps.least)) {
            continue;
        }
        const interval given = part_bounds(part, &asked->drivers[i], steps, set);
        if (part->role == ROLE_FACTOR) {
            factor = (interval){factor.least * given.least, factor.most * given.most};
        } else {
            value = given;
        }
    }
    if (!isfinite(factor.most)) {
        return (interval){INFINITY, INFINITY};
    }
    return joined(spanning(value.least * factor.least, value.least * factor.most),
                  spanning(value.most * factor.least, value.most * factor.most));
}

interval schedule_bounds(const schedule *asked, double set)
{
    interval steps = phase_from(asked, 0);
    interval bounds = phase_bounds(asked, steps, set);
    while (steps.most + 1 < horizon) {
        steps = phase_from(asked, steps.most + 1);
        bounds = joined(bounds, phase_bounds(asked, steps, set));
    }
    return bounds;
}

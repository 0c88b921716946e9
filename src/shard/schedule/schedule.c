// Putting a schedule together from stretches, and what the host does with one.
#include "shard/schedule/schedule.h"

#include "base/array.h"

#include <stdlib.h>

// Checking a schedule takes time in the square of this.
enum { MAX_PARTS = 1024 };

void schedule_free(schedule *freed)
{
    if (freed) {
        free(freed->text);
        free(freed->parts);
        free(freed->drivers);
        free(freed);
    }
}

instep_status schedule_add(schedule *into, stretch part, const driver *moved_by)
{
    if (into->count == MAX_PARTS) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "a schedule has at most %d phases and milestones",
                    MAX_PARTS);
    }
    TRY(RESERVE(into->parts, into->part_capacity, into->count + 1));
    TRY(RESERVE(into->drivers, into->driver_capacity, into->count + 1));
    into->parts[into->count] = part;
    into->drivers[into->count++] = moved_by ? *moved_by : (driver){0};
    return INSTEP_OK;
}

void schedule_delay(schedule *changed, int64_t first, double steps)
{
    for (int64_t i = first; i < changed->count; i++) {
        stretch *part = &changed->parts[i];
        part->begin += steps;
        part->end += steps;
        part->origin += steps;
        part->stop += steps;
    }
}

void schedule_hold(schedule *changed, int64_t first, double step)
{
    for (int64_t i = first; i < changed->count; i++) {
        stretch *part = &changed->parts[i];
        if (stretch_acts(part, step)) {
            part->end = INFINITY;
            part->stop = fmin(part->stop, step);
        } else {
            part->end = fmin(part->end, step);
        }
    }
}

void schedule_end(schedule *changed, int64_t first, int64_t end, double step)
{
    for (int64_t i = first; i < end; i++) {
        changed->parts[i].end = fmin(changed->parts[i].end, step);
    }
}

bool schedule_has_callback(const schedule *asked)
{
    bool found = false;
    for (int64_t i = 0; i < asked->count; i++) {
        found |= asked->drivers[i].callback != NULL;
    }
    return found;
}

instep_status schedule_ask_callbacks(schedule *asked, int64_t step)
{
    for (int64_t i = 0; i < asked->count; i++) {
        const named_callback *callback = asked->drivers[i].callback;
        stretch *part = &asked->parts[i];
        if (!callback) {
            continue;
        }
        // The ranks compare this, so one that does not act keeps no earlier answer.
        part->to = 1;
        if (stretch_acts(part, (double)step)) {
            const int64_t clock = (int64_t)stretch_clock(part, (double)step);
            const double factor = callback->function(callback->context, asked->group, clock);
            if (!isfinite(factor)) {
                return FAIL(INSTEP_ERROR_ARGUMENT, "the callback \"%s\" returned %g",
                            callback->name, factor);
            }
            part->to = factor + 0.0;
        }
    }
    return INSTEP_OK;
}

double schedule_value(const schedule *asked, int64_t step, double set)
{
    return scheduled_value(asked->parts, asked->count, (double)step, set);
}

void schedule_report_metric(schedule *told, int64_t step, double set, double metric)
{
    for (int64_t i = 0; i < told->count; i++) {
        stretch *part = &told->parts[i];
        driver *mover = &told->drivers[i];
        if (mover->is_plateau && stretch_acts(part, (double)step) && (double)step <= part->stop) {
            plateau_report(&mover->watch, set, metric);
            part->to = mover->watch.record.scale;
        }
    }
}

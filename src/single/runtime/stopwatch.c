#include "single/runtime/stopwatch.h"

#include "base/array.h"
#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

// So many that the oldest is long past, and reading it does not hold the host back.
enum { MARKS = 1024 };

// The end of a stretch that began at the mark before.
typedef struct mark {
    void *event;
    double clock; // Where the backend has no events.
    activity spent_on;
    int64_t step;
} mark;

typedef struct stopwatch {
    mark marks[MARKS]; // A ring.
    int64_t oldest;    // The time up to this mark is in the reading.
    int64_t next;
    activity current;
    int64_t lap_steps;
    stopwatch_reading reading;
    failure trouble;
} stopwatch;

static double *lap_of(stopwatch *self, int64_t step)
{
    double *laps = self->reading.held_up;
    for (; step / self->lap_steps >= STOPWATCH_LAPS; self->lap_steps *= 2) {
        for (int64_t i = 0; i < STOPWATCH_LAPS; i++) {
            laps[i] = 2 * i < STOPWATCH_LAPS ? laps[2 * i] + laps[2 * i + 1] : 0;
        }
    }
    return &laps[step / self->lap_steps];
}

static instep_status read_oldest_stretch(instep_device *device, stopwatch *self)
{
    const mark *start = &self->marks[self->oldest++ % MARKS];
    const mark *end = &self->marks[self->oldest % MARKS];
    double seconds = end->clock - start->clock;
    if (end->event) {
        TRY(device_wait(device, end->event));
        TRY(DEVICE_CALL(device, seconds_between, start->event, end->event, &seconds));
    }
    self->reading.seconds[end->spent_on] += seconds;
    // Also for other stretches, so that the laps' length depends on the count of steps alone.
    *lap_of(self, end->step) += end->spent_on == ACTIVITY_HELD_UP ? seconds : 0;
    return INSTEP_OK;
}

static instep_status add_mark(instep_device *device, stopwatch *self)
{
    TRY(self->next - self->oldest == MARKS ? read_oldest_stretch(device, self) : INSTEP_OK);
    mark *added = &self->marks[self->next++ % MARKS];
    added->spent_on = self->current;
    added->step = self->reading.steps;
    if (device->backend->stamp) {
        TRY(DEVICE_CALL(device, stamp, &added->event));
        // Asking makes a backend that gathers its work submit it, or the time would be taken late.
        return DEVICE_CALL(device, reach, added->event, &(bool){false});
    }
    added->clock = clock_seconds();
    return INSTEP_OK;
}

instep_status stopwatch_add(instep_device *device)
{
    if (device->stopwatch) {
        return INSTEP_OK;
    }
    TRY(NEW_ARRAY(device->stopwatch, 1));
    device->stopwatch->lap_steps = 1;
    return add_mark(device, device->stopwatch);
}

void stopwatch_remove(instep_device *device)
{
    for (int i = 0; device->stopwatch && i < MARKS; i++) {
        device_forget(device, device->stopwatch->marks[i].event);
    }
    free(device->stopwatch);
    device->stopwatch = NULL;
}

activity stopwatch_switch(instep_device *device, activity next)
{
    stopwatch *self = device ? device->stopwatch : NULL;
    if (!self) {
        return ACTIVITY_OTHER;
    }
    const activity before = self->current;
    if (next != before && self->trouble.status == INSTEP_OK && !device_has_failed(device)) {
        failure_keep(&self->trouble, add_mark(device, self));
    }
    self->current = next;
    return before;
}

void stopwatch_count_step(instep_device *device)
{
    if (device->stopwatch) {
        device->stopwatch->reading.steps++;
    }
}

instep_status stopwatch_read(instep_device *device, stopwatch_reading *reading)
{
    stopwatch *self = device->stopwatch;
    TRY(failure_raise(&self->trouble));
    TRY(add_mark(device, self));
    while (self->oldest + 1 < self->next) {
        TRY(read_oldest_stretch(device, self));
    }
    *reading = self->reading;
    memset(&self->reading, 0, sizeof self->reading);
    self->lap_steps = 1;
    return INSTEP_OK;
}

#include "single/runtime/stopwatch.h"

#include "base/array.h"
#include "single/runtime/stamps.h"

#include <stdlib.h>
#include <string.h>

typedef struct stretch {
    activity spent_on;
    int64_t step;
} stretch;

typedef struct stopwatch {
    stamp_ring ring;
    stretch stretches[RING_STAMPS];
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
    int slot = 0;
    double seconds = 0;
    TRY(stamp_ring_read(device, &self->ring, &slot, &seconds));
    const stretch *end = &self->stretches[slot];
    self->reading.seconds[end->spent_on] += seconds;
    // Also for other stretches, so that the laps' length depends on the count of steps alone.
    *lap_of(self, end->step) += end->spent_on == ACTIVITY_HELD_UP ? seconds : 0;
    return INSTEP_OK;
}

static instep_status add_mark(instep_device *device, stopwatch *self)
{
    TRY(stamp_ring_is_full(&self->ring) ? read_oldest_stretch(device, self) : INSTEP_OK);
    int slot = 0;
    TRY(stamp_ring_add(device, &self->ring, &slot));
    self->stretches[slot] = (stretch){self->current, self->reading.steps};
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
    if (device->stopwatch) {
        stamp_ring_forget(device, &device->stopwatch->ring);
    }
    free(device->stopwatch);
    device->stopwatch = NULL;
}

activity stopwatch_switch(instep_device *device, activity next)
{
    stopwatch *self = device ? device->stopwatch : NULL;
    if (!self || device->capture) {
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
    while (stamp_ring_has_unread(&self->ring)) {
        TRY(read_oldest_stretch(device, self));
    }
    *reading = self->reading;
    memset(&self->reading, 0, sizeof self->reading);
    self->lap_steps = 1;
    return INSTEP_OK;
}

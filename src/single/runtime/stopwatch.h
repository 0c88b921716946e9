// Divides the time on a device's stream among activities. Each change of activity puts a timed
// event on the stream, which is read a thousand changes later; on the CPU it reads the clock. So a
// wait of the host's counts only as far as it leaves the stream idle.
#pragma once

#include "single/runtime/device.h"

typedef enum activity {
    ACTIVITY_OTHER,
    ACTIVITY_UPDATE,
    ACTIVITY_HELD_UP, // By an exchange with other ranks.
    ACTIVITY_COUNT,
} activity;

enum { STOPWATCH_LAPS = 1024 };

typedef struct stopwatch_reading {
    int64_t steps;
    double seconds[ACTIVITY_COUNT];
    // For each lap. That is one step, or the least power of two of them that makes all fit.
    double held_up[STOPWATCH_LAPS];
} stopwatch_reading;

// Unless the device has one already.
instep_status stopwatch_add(instep_device *device);
void stopwatch_remove(instep_device *device);

// These two do nothing on a device without one, such as a fork. A failure comes from the reading.

// Returns the activity to switch back to. `device` may be null.
activity stopwatch_switch(instep_device *device, activity next);
void stopwatch_count_step(instep_device *device);

// Gives all since the last reading. Blocks.
instep_status stopwatch_read(instep_device *device, stopwatch_reading *reading);

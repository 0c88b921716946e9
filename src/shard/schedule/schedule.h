// The schedule of one hyperparameter. Its text and its plateaus' records are all of its state.
#pragma once

#include "shard/schedule/plateau.h"

#include "schedule/stretch.h"

#include <instep/schedule.h>

enum { MAX_CALLBACK_NAME = 64 };

typedef struct named_callback {
    char name[MAX_CALLBACK_NAME];
    instep_schedule_callback *function;
    void *context;
    struct named_callback *next;
} named_callback;

// What on the host, if anything, sets the factor of a flat stretch.
typedef struct driver {
    const named_callback *callback;
    bool is_plateau;
    plateau watch;
} driver;

typedef struct schedule {
    char *text;
    int32_t group;
    stretch *parts;
    driver *drivers; // One for each part.
    int64_t count;
    int64_t part_capacity;
    int64_t driver_capacity;
} schedule;

typedef struct interval {
    double least;
    double most;
} interval;

// ---- schedule.c

void schedule_free(schedule *freed);

// `moved_by` may be null.
instep_status schedule_add(schedule *into, stretch part, const driver *moved_by);

// These change the parts from `first` on: they come later, or hold the value of a step for good.
void schedule_delay(schedule *changed, int64_t first, double steps);
void schedule_hold(schedule *changed, int64_t first, double step);

// Parts `first` to `end` - 1 act no more from `step` on.
void schedule_end(schedule *changed, int64_t first, int64_t end, double step);

bool schedule_has_callback(const schedule *asked);

// Asks the callbacks for their factors at `step`.
instep_status schedule_ask_callbacks(schedule *asked, int64_t step);

// `set` is the hyperparameter's value as it was set.
double schedule_value(const schedule *asked, int64_t step, double set);
void schedule_report_metric(schedule *told, int64_t step, double set, double metric);

// ---- bounds.c

// It holds every value that the schedule can still give, with a callback's factor taken as 1.
interval schedule_bounds(const schedule *asked, double set);

// ---- reader.c

// `callbacks` is the list that the text may name.
instep_status schedule_read(const char *text, int32_t group, const named_callback *callbacks,
                            schedule **result);

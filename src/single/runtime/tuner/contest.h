// Decides which shape to use: a search within a budget, a play-off of its best, and a duel of the
// winner with the default. All that it knows of devices and of time comes through a referee.
#pragma once

#include "base/pile.h"
#include "single/runtime/tuner/grid.h"

// The default is always known by this, also where it is one of the grid's shapes.
enum { DEFAULT_SHAPE = -1 };

// A status other than INSTEP_OK ends the contest.
typedef struct referee {
    // Builds and checks the shape. For a rejection it leaves the reason as this thread's message.
    instep_status (*admit)(void *context, int shape, instep_trial_outcome *outcome);
    // One sample of the time of a launch, for a shape that was admitted.
    instep_status (*time)(void *context, int shape, double *seconds);
    double (*clock)(void *context);
    void *context;
} referee;

typedef struct contest_rules {
    grid shapes;
    int defaults_place; // In the grid; or DEFAULT_SHAPE, if it has none.
    instep_search search;
    uint64_t seed;
    int most_trials; // 0 for the strategy's own.
    double seconds;
} contest_rules;

typedef struct trial {
    int shape;
    instep_trial_outcome outcome;
    double seconds;
    const char *reason;
} trial;

// All that is remembered of a contest.
typedef struct contest_result {
    int32_t choice;
    int32_t trial_count;
    double seconds;
    double default_seconds;
    double budget_used_up; // 0 unless the time ran out.
} contest_result;

// It starts as zeros. Free the pile.
typedef struct contest {
    contest_result result;
    trial *trials; // Null if the result was remembered.
    pile memory;
} contest;

// With the default's.
int contest_planned_trials(const contest_rules *rules);

instep_status contest_run(const contest_rules *rules, const referee *judge, contest *held);

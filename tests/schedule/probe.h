// An optimizer that shows the rates that its device has used, to the bit. Each group is SGD on one
// fp64 weight, which a gradient of -1 takes from 0 to the rate.
#pragma once

#include "optimizer/fixture.h"

#include <instep/schedule.h>

// Adds a group and its weight. `text` is the schedule of lr, and may be null.
void probe_add(instep_optimizer *optimizer, double lr, const char *text);

// With one group, committed.
instep_optimizer *probe_with(double lr, const char *text);

// With none yet.
instep_optimizer *probe_empty(void **state);

// Sets each weight to 0, and reports its gradient.
void probe_report(instep_optimizer *optimizer, int32_t groups, double gradient);

double probe_weight(instep_optimizer *optimizer, int32_t group);

// What the weight shows of a rate: less than all, where it cannot be in fp64.
double as_probed(double rate);

// Steps an optimizer of one group, and returns the rate.
double probe_step(instep_optimizer *optimizer);

double scheduled(instep_optimizer *optimizer, int32_t group, const char *name, int64_t step);

// A callback whose context is its factor, a double.
instep_schedule_callback factor_at;

#define assert_same_number(got, expected) assert_near(got, expected, 0)

// The next steps of an optimizer of one group take these rates, but for rounding.
#define assert_rates(optimizer, ...)                                                               \
    check_rates(optimizer, (const double[]){__VA_ARGS__},                                          \
                COUNT_OF(((const double[]){__VA_ARGS__})), __FILE__, __LINE__)

void check_rates(instep_optimizer *optimizer, const double *rates, int count, const char *file,
                 int line);

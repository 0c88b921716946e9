// Hyperparameters and schedules, to and from a manifest.
#pragma once

#include "shard/checkpoint/match.h"
#include "shard/schedule/slots.h"

// `group` may be INSTEP_ALL.
instep_status hyperparameters_save(const instep_optimizer *optimizer, int32_t group, pile *heap,
                                   saved_settings *saved);

// The values that are not in force: a checkpoint's, or after an exchange the optimizer's own.
typedef struct other_values {
    step_settings settings;
    double *options;
    replacement *schedules;
    int64_t schedule_count;
    int64_t schedule_capacity;
} other_values;

// With `keeps_own`, only the plateaus of schedules that are unchanged are taken. Call
// other_values_free even if this fails.
instep_status other_values_read(instep_optimizer *optimizer, const match *found, bool keeps_own,
                                other_values *read);

// A second call undoes the first. The schedules' tables must be made anew afterwards.
void other_values_exchange(instep_optimizer *optimizer, other_values *other);
void other_values_free(other_values *other);

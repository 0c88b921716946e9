// Holds a contest on a device, and remembers its result.
#pragma once

#include "single/runtime/cache/store.h"
#include "single/runtime/tuner/contest.h"
#include "single/runtime/tuner/scratch.h"

enum { DEFAULT_TUNING_SECONDS = 30 };

// A failure of either function rejects the shape, unless that is the default or the device fails.
typedef struct tuning_subject {
    // Leaves the shape as if it had never been launched. The default's comes twice.
    instep_status (*build)(void *context, int shape);
    instep_status (*launch)(void *context, int shape); // On the data's stream.
    void *context;
    const scratch *data;
    // Then no launch may follow another on the same data: an index that moved on may lead too far.
    bool writes_integers;
} tuning_subject;

instep_status tuner_run(const contest_rules *rules, const tuning_subject *subject, contest *held);

// `key` stands for the subject and its shapes; the device is added here.
void tuner_remember(instep_device *device, store_key key, const contest_result *result);
bool tuner_recall(instep_device *device, store_key key, const grid *shapes, contest_result *result);

// Whether these rules would search little further than the contest that gave the result.
bool tuner_is_content(const contest_rules *rules, const contest_result *result);

// Making profiles of test_device, and reading them and their traces.
#pragma once

#include "support/checks.h"

#include <jansson.h>

#define MEMORY_PEAK 7e11
#define LINK_PEAK 3e10

// With those peaks.
void start_profile(int64_t most_records);
instep_profile_summary stop_profile(void);

instep_profile_entry entry_at(int64_t index);
instep_profile_stream stream_at(int64_t index);
instep_profile_record record_at(int64_t index);

// These fail the test if there is none, and give the first if there are several.
instep_profile_entry entry_named(const char *name);
instep_profile_record record_named(const char *name);
const json_t *event_named(const json_t *events, int process, const char *name);
const char *metadata_of(const json_t *events, int process, const char *name, const char *key);

bool encloses(instep_profile_record outer, instep_profile_record inner);

// The events in a trace file, which it removes; with a null path, those of the device's own trace.
json_t *trace_of(const char *path);
double number_in(const json_t *object, const char *key);

// Committed, with clipping, and with tensors of fp32 that the library holds.
instep_optimizer *sgd_with_momentum(const instep_optimizer_options *options, const int64_t *counts,
                                    int tensors);

// Of about 0.75 in each element.
void report_gradient(instep_optimizer *optimizer, int32_t tensor);

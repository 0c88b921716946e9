// A profile in Chrome's trace format.
#pragma once

#include "single/runtime/device.h"

#include <limits.h>
#include <stdio.h>

typedef struct trace_process {
    int number;       // Process 0 must come first in the file.
    const char *name; // The device's is added.
    double start;     // Of its profile, in seconds of the trace's time.
} trace_process;

// When the device's profile began, by clock_seconds(). It refuses a device that has none to write.
instep_status trace_find_start(const instep_device *device, double *clock);

// The process's part of the file. Free it.
instep_status trace_describe(const instep_device *device, trace_process process, char **text);

// It starts as zeros.
typedef struct trace_file {
    FILE *out;
    const char *path;
    char temporary[PATH_MAX]; // Empty where the path is written in place, as a pipe or a link is.
} trace_file;

// Whether a file could be begun there. It changes nothing.
instep_status trace_check_path(const char *path);

// Keeps `path`.
instep_status trace_file_begin(const char *path, trace_file *file);
instep_status trace_file_add(trace_file *file, const char *text, int64_t bytes);

// Gives the file its name if `status` is INSTEP_OK, and else removes it. Returns the first failure.
instep_status trace_file_end(trace_file *file, instep_status status);

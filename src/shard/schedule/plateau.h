// Lowers a factor when a metric has stopped improving, as PyTorch's ReduceLROnPlateau does.
#pragma once

#include "base/status.h"

#include <stdint.h>

// What the metrics so far have left.
typedef struct plateau_record {
    double scale; // The product of the reductions.
    double best;
    int64_t bad_reports;
    int64_t cooldown_left;
} plateau_record;

typedef struct plateau {
    bool maximizes;
    bool is_absolute; // Of the threshold.
    double factor;
    double patience;
    double threshold;
    double cooldown;
    double min_value;
    double eps;
    plateau_record record;
} plateau;

void plateau_start(plateau *watch);

// `set` is the value that the scale multiplies.
void plateau_report(plateau *watch, double set, double metric);

// No metrics can take the scale below this.
double plateau_least_scale(const plateau *watch, double set);

// The parts of `instep-bench --runtime`, each in its own file. Any failure ends the job.
#pragma once

#include "bench.h"

// Prints a figure, or adds it to the JSON under its part and `name`. NAN is one that this device
// cannot give.
void report_figure(const char *name, double value, const char *unit_name);

void measure_kernels(const request *asked);
void measure_pool(const request *asked);
void measure_launches(const request *asked);
void measure_profiler(const request *asked);
void measure_tuner(const request *asked);
void measure_transfers(const request *asked);
void measure_graphs(const request *asked);

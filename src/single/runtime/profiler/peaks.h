// The bandwidths that a device can reach.
#pragma once

#include "single/runtime/profiler/spans.h"

// Fills in the options' peaks of the memory and the link, where they are 0. What has to be measured
// is kept in `measured`, by span_path. With no room to measure in, a peak stays 0.
instep_status peaks_complete(instep_stream *stream, double *measured,
                             instep_profiler_options *options);

// Makes other threads dawdle, so that the caller's overtakes them wherever it does not wait. Over
// MPI, the library's exchanges run on one of them.
#pragma once

#include <stdint.h>

// Call these on the caller's thread. The second returns how often the others were held up.
void slow_threads_start(int microseconds);
int64_t slow_threads_stop(void);

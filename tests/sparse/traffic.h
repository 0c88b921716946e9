#pragma once

#include <stdint.h>

// The bytes that this rank has put into MPI's collectives so far.
int64_t bytes_sent(void);

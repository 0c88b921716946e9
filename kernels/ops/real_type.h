// For a kernel that is built with a TYPE of FP32 or FP64.
#ifndef OPS_REAL_TYPE_H
#define OPS_REAL_TYPE_H

#include "types.h"

#if TYPE == FP64
typedef double real;
#else
typedef float real;
#endif

#endif

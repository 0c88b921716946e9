// Around a user's kernel: see src/single/runtime/kernels/c_writer.c.
#include "types.h"

#include INSERT

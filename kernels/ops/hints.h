// Hints for CUDA's compiler. None changes a result.
#ifndef OPS_HINTS_H
#define OPS_HINTS_H

#include "prelude.h"

#ifdef __CUDA_ARCH__

// Starts a kernel that is to use the registers which leave room for RESIDENT threads on a
// multiprocessor. With fewer, loads are put off until others have arrived; with more, too few
// groups load while others compute.
#define RESIDENT_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT / THREADS)

// Makes the compiler forget what it knows of a variable.
#define FORGET(constraint, variable) asm volatile("" : constraint(variable))

// Keeps the compiler from putting off the loads before it.
#define START_LOADS() __syncwarp()

#else

#define RESIDENT_KERNEL KERNEL
#define FORGET(constraint, variable)
#define START_LOADS()

#endif

#endif

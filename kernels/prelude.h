// The words that let one text compile as CUDA, as OpenCL and, for plain functions, as the host's C.
// Users' kernels have those that docs/kernels.md lists, whose meaning must therefore last.
//
// Everywhere:
//   u8 to u64, i8 to i64         integers
//   FUNCTION                     starts a function, which is always inlined
//   GLOBAL, SHARED_POINTER       mark a pointer to device memory, or to a group's
//   float_bits, bits_float       reinterpret; so do double_bits and bits_double
//   UNROLLED                     before a loop that a device's compiler is to unroll
//   float_size                   the absolute value
//   lesser_number                of two floats, of which only the first may be NaN; it then gives
//                                the second. So does greater_number.
//   square_root                  correctly rounded
//   atomic_add_u64               relaxed; so are the statements atomic_max_u32 and atomic_max_u64
//   exponential, logarithm       of a float; their last bits differ between backends
// In kernels:
//   KERNEL name(MEMORY(a), MEMORY(b), some_struct parameters)
//   VIEW(type, a)                the memory `a` as a pointer
//   THREADS, THREAD_INDEX, GROUP_INDEX, SHARED, BARRIER(), atomic_add_u32
//   SUM_32_LANES(value, scratch) adds a float or a double over each 32 threads, for the first of
//                                them: in pairs of neighbours, then pairs of pairs, and so on. The
//                                whole group must call it; `scratch` is SHARED, one for each
//                                thread.
//
// No compiler may fuse a multiply and an add, or approximate a division or a root: that is what
// makes the backends agree to the bit.
#ifndef PRELUDE_H
#define PRELUDE_H

#if defined(__CUDACC_RTC__)
#include "prelude/cuda.h"
#elif defined(__OPENCL_VERSION__)
#include "prelude/opencl.h"
#else
#include "prelude/host.h"
#endif

#endif

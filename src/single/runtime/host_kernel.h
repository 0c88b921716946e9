// Turns one C function into a version for each instruction set. The CPU backend picks among them
// at run time, so a build made on one machine is fast, and safe, on another.
//
//   FUNCTION void scale_groups(const host_launch *launch, int64_t first, int64_t end) { ... }
//   HOST_KERNEL(scale_on_host, scale_groups);
#pragma once

#include "single/backend/backend.h"

#include "prelude.h"

#ifdef __x86_64__
#define FOR_AVX2 __attribute__((target("avx2")))
#define FOR_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#else
#define FOR_AVX2
#define FOR_AVX512
#endif

// Before a loop whose iterations touch different memory, where the compiler cannot see that.
#ifdef __clang__
#define INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

#define HOST_VERSION(name, target, body)                                                           \
    target static void name(const host_launch *launch, int64_t first, int64_t end)                 \
    {                                                                                              \
        body(launch, first, end);                                                                  \
    }

#define HOST_KERNEL(name, body)                                                                    \
    HOST_VERSION(name##_baseline, , body)                                                          \
    HOST_VERSION(name##_avx2, FOR_AVX2, body)                                                      \
    HOST_VERSION(name##_avx512, FOR_AVX512, body)                                                  \
    static host_function *const name[ISA_COUNT] = {name##_baseline, name##_avx2, name##_avx512}

// An address in a table. On the CPU the launch's bases are all 0: see device_flatten().
FUNCTION void *host_address(int64_t address)
{
    return (void *)address;
}

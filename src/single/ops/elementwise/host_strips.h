// Moves strips of elements of any type to and from arrays of NUMBER, on the CPU.
#pragma once

#include "single/ops/elementwise/host.h"

#include "ops/elementwise/numbers.h"

enum { STRIP = 256 };

FUNCTION void load_run(int type, const char *start, i64 stride, i64 count, number *strip)
{
    for (i64 i = 0; i < count; i++) {
        strip[i] = to_number(type, load_bits(type, start, i * stride));
    }
}

FUNCTION void store_run(int type, char *start, i64 stride, i64 count, const number *strip)
{
    for (i64 i = 0; i < count; i++) {
        store_bits(type, start, i * stride, to_bits(type, strip[i]));
    }
}

// What is common gets a loop of its own, with constants that let it be vectorised.
#if NUMBER == FP32
#define COMMON_TYPES(X, run) X(FP32, run) X(BF16, run) X(FP16, run)
#else
#define COMMON_TYPES(X, run) X(NUMBER, run)
#endif

#define RUN_IF_DENSE(known, run)                                                                   \
    if (type == (known) && stride == 1) {                                                          \
        run(known, start, 1, count, strip);                                                        \
        return;                                                                                    \
    }

FUNCTION void load_strip(int type, const char *start, i64 stride, i64 count, number *strip)
{
    COMMON_TYPES(RUN_IF_DENSE, load_run)
    load_run(type, start, stride, stride == 0 ? 1 : count, strip);
    for (i64 i = 1; stride == 0 && i < count; i++) {
        strip[i] = strip[0];
    }
}

FUNCTION void store_strip(int type, char *start, i64 stride, i64 count, const number *strip)
{
    COMMON_TYPES(RUN_IF_DENSE, store_run)
    store_run(type, start, stride, count, strip);
}

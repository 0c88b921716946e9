// Tensors for one case of a test, each with a copy on the host and guard bytes around it.
#pragma once

#include "support/checks.h"

typedef struct extents {
    int32_t dims;
    int64_t sizes[INSTEP_MAX_DIMS];
} extents;

#define SHAPE(...) ((extents){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SCALAR ((extents){0})

typedef struct test_tensor {
    instep_tensor tensor;
    int64_t count;
    union { // The host's copy.
        void *bytes;
        float *fp32;
        double *fp64;
        uint16_t *half;
        int64_t *int64;
    };
} test_tensor;

// A case's tensors take at most `elements` in all. With `skewed`, each starts a different number
// of elements after an aligned address.
void case_begin(int64_t elements, bool skewed);

// Checks the guard bytes, and frees the tensors.
void case_end(void);

// `values` may be null, for bytes that are a NaN as a float and -1 as an integer.
test_tensor tensor_with(instep_dtype dtype, extents shape, const void *values);

// fp32, uniform in [-spread, spread).
test_tensor random_tensor(extents shape, float spread);

// From the host's copy to the device, and back.
void push(const test_tensor *pushed);
void pull(const test_tensor *pulled);

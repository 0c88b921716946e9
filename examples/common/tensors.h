// Tensors and their views, as values. An error ends the job.
#pragma once

#include <instep/instep.h>

// new_tensor(INSTEP_FP32, SHAPE(rows, columns))
#define SHAPE(...)                                                                                 \
    (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), ((int64_t[]){__VA_ARGS__})

// It lasts until the job finishes.
instep_tensor new_tensor(instep_dtype dtype, int32_t dims, const int64_t *shape);

// Scratch tensors are a stack. scratch_free() frees all that were made since scratch_depth() gave
// `depth`, behind the work that is queued.
instep_tensor scratch_tensor(instep_dtype dtype, int32_t dims, const int64_t *shape);
instep_tensor scratch_like(instep_tensor model);
int64_t scratch_depth(void);
void scratch_free(int64_t depth);

// From the host, into a tensor of any type.
void write_floats(const float *values, instep_tensor target);

// See <instep/ops/views.h>.
instep_tensor reshaped(instep_tensor tensor, int32_t dims, const int64_t *shape);
instep_tensor sliced(instep_tensor tensor, int32_t axis, int64_t first, int64_t count);
instep_tensor transposed(instep_tensor tensor, int32_t axis, int32_t other_axis);

// The first dimension cut to `rows`.
instep_tensor first_rows(instep_tensor tensor, int64_t rows);

int64_t element_count(const instep_tensor *tensor);
int64_t byte_count(const instep_tensor *tensor);

// Tensors in memory of their own, which lasts until the job finishes.
#pragma once

#include <instep/instep.h>

// new_tensor(INSTEP_FP32, SHAPE(rows, columns))
#define SHAPE(...)                                                                                 \
    (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), ((int64_t[]){__VA_ARGS__})

instep_tensor new_tensor(instep_dtype dtype, int32_t dims, const int64_t *shape);

// A view with the first dimension cut to `rows`.
instep_tensor first_rows(instep_tensor tensor, int64_t rows);

int64_t element_count(const instep_tensor *tensor);
int64_t byte_count(const instep_tensor *tensor);

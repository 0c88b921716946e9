#include "single/memory.h"

#include "base/arithmetic.h"
#include "base/text.h"

#include <inttypes.h>

static const struct {
    const char *name;
    int64_t size;
} dtypes[] = {
    [INSTEP_DTYPE_DEFAULT] = {"fp32", 4}, [INSTEP_FP32] = {"fp32", 4},
    [INSTEP_BF16] = {"bf16", 2},          [INSTEP_FP64] = {"fp64", 8},
    [INSTEP_INT32] = {"int32", 4},        [INSTEP_INT64] = {"int64", 8},
    [INSTEP_UINT8] = {"uint8", 1},        [INSTEP_FP16] = {"fp16", 2},
};

static bool is_dtype(instep_dtype dtype)
{
    return (unsigned)dtype < (unsigned)COUNT_OF(dtypes);
}

int64_t instep_dtype_size(instep_dtype dtype)
{
    return is_dtype(dtype) ? dtypes[dtype].size : 0;
}

const char *instep_dtype_name(instep_dtype dtype)
{
    return is_dtype(dtype) ? dtypes[dtype].name : "unknown";
}

instep_memory instep_memory_slice(instep_memory memory, int64_t offset, int64_t bytes)
{
    int64_t start = 0;
    if (offset < 0 || bytes < 0 || offset > memory.bytes || bytes > memory.bytes - offset ||
        !checked_add(memory.offset, offset, &start)) {
        return (instep_memory){memory.handle, -1, -1};
    }
    return (instep_memory){memory.handle, start, bytes};
}

instep_status shape_count(const char *what, int32_t dims, const int64_t *shape, int64_t *count)
{
    if (dims < 0 || dims > INSTEP_MAX_DIMS) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s has %d dimensions; it may have 0 to %d", what, dims,
                    INSTEP_MAX_DIMS);
    }
    *count = 1;
    for (int i = 0; i < dims; i++) {
        if (shape[i] < 0) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "%s has a negative dimension: %s", what,
                        shape_format(dims, shape).text);
        }
        if (!checked_multiply(*count, shape[i], count) || *count > MAX_ELEMENTS) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "%s has more than 2^50 elements: %s", what,
                        shape_format(dims, shape).text);
        }
    }
    return INSTEP_OK;
}

shape_text shape_format(int32_t dims, const int64_t *shape)
{
    shape_text result = {"["};
    for (int i = 0; i < dims; i++) {
        APPEND_TEXT(result.text, "%s%" PRId64, i ? ", " : "", shape[i]);
    }
    APPEND_TEXT(result.text, "]");
    return result;
}

void dense_strides(int32_t dims, const int64_t *shape, int64_t *strides)
{
    uint64_t stride = 1; // Unsigned, as the other sides of an empty shape may be of any length.
    for (int i = dims - 1; i >= 0; i--) {
        strides[i] = (int64_t)(stride % ((uint64_t)MAX_ELEMENTS + 1));
        stride *= (uint64_t)larger(shape[i], 1);
    }
}

bool strides_are_dense(int32_t dims, const int64_t *shape, const int64_t *strides)
{
    int64_t dense[INSTEP_MAX_DIMS];
    dense_strides(dims, shape, dense);
    bool is_dense = true;
    for (int i = 0; i < dims; i++) {
        if (shape[i] == 0) {
            return true;
        }
        is_dense = is_dense && (shape[i] == 1 || strides[i] == dense[i]);
    }
    return is_dense;
}

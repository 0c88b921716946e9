// The tensors that a caller gives an operation, and the checks that all operations make of them.
// Every message names the operation and the argument.
#pragma once

#include "single/runtime/device.h"

typedef struct operand {
    const instep_device *device;
    const char *operation;
    const char *name;

    instep_memory memory; // Just what the elements cover.
    instep_dtype dtype;   // Never the default.
    int32_t dims;
    const int64_t *shape;
    int64_t count;
} operand;

// Sets of types.
enum {
    TAKES_FP32 = 1 << INSTEP_FP32,
    TAKES_FLOATS = TAKES_FP32 | 1 << INSTEP_FP64 | 1 << INSTEP_BF16 | 1 << INSTEP_FP16,
    TAKES_INT64 = 1 << INSTEP_INT64,
};

// For use in the public function itself, on one of its arguments. It checks the device too.
#define READ_OPERAND(device, tensor, types, result)                                                \
    operand_read(device, __func__, #tensor, tensor, types, result)

instep_status operand_read(const instep_device *device, const char *operation, const char *name,
                           const instep_tensor *tensor, unsigned types, operand *result);

static inline int64_t operand_columns(const operand *rows)
{
    return rows->shape[rows->dims - 1];
}

static inline shape_text operand_shape(const operand *checked)
{
    return shape_format(checked->dims, checked->shape);
}

// ---- Shapes

instep_status require_same_shape(const operand *checked, const operand *model);

// `checked` has the shape of one row of `rows`.
instep_status require_one_a_column(const operand *checked, const operand *rows);

// `checked` has the shape of `rows` without its last dimension, and no row is empty.
instep_status require_one_a_row(const operand *checked, const operand *rows);

// ---- Memory

instep_status require_apart(const operand *output, const operand *other);

// For operands of one shape, where each element is read before its own is written.
instep_status require_apart_or_same(const operand *output, const operand *input);

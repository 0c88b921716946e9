// The operations that reduce a tensor along its rows or its columns.
#include "base/arithmetic.h"
#include "single/ops/operand.h"
#include "single/ops/ops_kernels.h"

#include "ops/layout.h"

#include <instep/ops.h>

// For a kernel that gives one result a row. There is at least one row.
static matrix_layout lay_out_rows(const instep_device *device, const operand *rows)
{
    const int64_t columns = operand_columns(rows);
    const bool on_host = device->info.backend == INSTEP_BACKEND_CPU;
    return (matrix_layout){
        .rows = rows->count / columns,
        .columns = columns,
        .group_rows = on_host ? divide_up(GROUP_ELEMENTS, columns) : TEAMS,
    };
}

instep_status instep_bias_backward(instep_device *device, const instep_tensor *output_gradient,
                                   const instep_tensor *bias_gradient)
{
    operand dy;
    operand db;
    TRY(READ_OPERAND(device, output_gradient, TAKES_FP32, &dy));
    TRY(READ_OPERAND(device, bias_gradient, TAKES_FP32, &db));
    TRY(require_one_a_column(&db, &dy));
    TRY(require_apart_or_same(&db, &dy));
    if (dy.count == 0) {
        return device_fill(device, 0, db.memory);
    }
    const instep_memory memories[] = {dy.memory, db.memory};
    const matrix_layout layout = {.rows = dy.count / db.count, .columns = db.count};
    return ops_launch(device, OPS_COLUMN_SUMS, divide_up(layout.columns, LANES),
                      KERNEL_ARGUMENTS_MOVING(memories, layout, dy.memory.bytes + db.memory.bytes));
}

instep_status instep_argmax(instep_device *device, const instep_tensor *input,
                            const instep_tensor *indexes)
{
    operand x;
    operand index;
    TRY(READ_OPERAND(device, input, TAKES_FP32, &x));
    TRY(READ_OPERAND(device, indexes, TAKES_INT64, &index));
    TRY(require_one_a_row(&index, &x));
    TRY(require_apart(&index, &x));
    if (x.count == 0) {
        return INSTEP_OK;
    }
    const instep_memory memories[] = {x.memory, index.memory};
    const matrix_layout layout = lay_out_rows(device, &x);
    return ops_launch(
        device, OPS_ARGMAX, divide_up(layout.rows, layout.group_rows),
        KERNEL_ARGUMENTS_MOVING(memories, layout, x.memory.bytes + index.memory.bytes));
}

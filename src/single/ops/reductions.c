// The operations that reduce a tensor along its rows or its columns.
#include "base/arithmetic.h"
#include "single/ops/index_fault.h"
#include "single/ops/operand.h"
#include "single/ops/ops_kernels.h"

#include "ops/cross_entropy.h"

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

typedef struct loss_operands {
    operand logits;
    operand labels;
    operand losses;
    operand gradient; // If none is wanted, the logits stand in, and are not written.
} loss_operands;

static instep_status check_loss_operands(const loss_operands *given)
{
    TRY(require_one_a_row(&given->labels, &given->logits));
    TRY(require_one_a_row(&given->losses, &given->logits));
    TRY(require_apart(&given->losses, &given->logits));
    TRY(require_apart(&given->losses, &given->labels));
    TRY(require_same_shape(&given->gradient, &given->logits));
    TRY(require_apart_or_same(&given->gradient, &given->logits));
    TRY(require_apart(&given->gradient, &given->labels));
    return require_apart(&given->gradient, &given->losses);
}

instep_status instep_cross_entropy(instep_device *device, const instep_tensor *logits,
                                   const instep_tensor *labels, double scale,
                                   const instep_tensor *losses,
                                   const instep_tensor *logits_gradient)
{
    loss_operands given;
    TRY(READ_OPERAND(device, logits, TAKES_FP32, &given.logits));
    TRY(READ_OPERAND(device, labels, TAKES_INT64, &given.labels));
    TRY(READ_OPERAND(device, losses, TAKES_FP32, &given.losses));
    given.gradient = given.logits;
    if (logits_gradient) {
        TRY(READ_OPERAND(device, logits_gradient, TAKES_FP32, &given.gradient));
    }
    TRY(check_loss_operands(&given));
    if (given.logits.count == 0) {
        return INSTEP_OK;
    }

    instep_memory fault = {0};
    TRY(index_fault_memory(device, &fault));
    const instep_memory memories[] = {given.logits.memory, given.labels.memory, given.losses.memory,
                                      given.gradient.memory, fault};
    const cross_entropy_parameters parameters = {
        .layout = lay_out_rows(device, &given.logits),
        .scale = (float)scale,
        .wants_gradient = logits_gradient != NULL,
    };
    const int64_t bytes = given.logits.memory.bytes + given.labels.memory.bytes +
                          given.losses.memory.bytes + given.gradient.memory.bytes;
    return ops_launch(device, OPS_CROSS_ENTROPY,
                      divide_up(given.losses.count, parameters.layout.group_rows),
                      KERNEL_ARGUMENTS_MOVING(memories, parameters, bytes));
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

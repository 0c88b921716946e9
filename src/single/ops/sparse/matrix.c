#include "single/ops/sparse/matrix.h"

#include "base/sized.h"
#include "base/text.h"

#include <inttypes.h>

static instep_status check_fields(const char *operation, const char *name,
                                  const instep_sparse_matrix *given)
{
    if (given->format < INSTEP_CSR || given->format > INSTEP_COO) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s: the format of `%s` is %d, which is not an instep_sparse_format", operation,
                    name, (int)given->format);
    }
    const bool is_negative = given->rows < 0 || given->columns < 0;
    if (is_negative || given->rows > INT32_MAX || given->columns > INT32_MAX) {
        return FAIL(is_negative ? INSTEP_ERROR_ARGUMENT : INSTEP_ERROR_UNSUPPORTED,
                    "%s: `%s` is [%" PRId64 ", %" PRId64 "], but its sides must be 0 to 2^31 - 1",
                    operation, name, given->rows, given->columns);
    }
    return INSTEP_OK;
}

static instep_status check_lengths(const sparse_matrix *checked)
{
    const operand *whole = &checked->whole;
    const operand *values = &checked->arrays[VALUES];
    TRY(require_dims(values, 1, "[entries]"));
    if (values->count > INT32_MAX) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "%s: `%s` has %" PRId64 " entries; the most is 2^31 - 1", whole->operation,
                    whole->name, values->count);
    }
    if (values->count > 0 && whole->shape[ROWS] * whole->shape[COLUMNS] == 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: `%s` is %s, so it can have no entries",
                    whole->operation, whole->name, operand_shape(whole).text);
    }
    for (int axis = ROWS; axis <= COLUMNS; axis++) {
        const operand *array = &checked->arrays[axis];
        TRY(axis == checked->offsets_axis
                ? require_shape(array, whole, 1, &(int64_t){whole->shape[axis] + 1})
                : require_same_shape(array, values));
    }
    return INSTEP_OK;
}

instep_status sparse_read(const instep_device *device, const char *operation, const char *name,
                          const instep_sparse_matrix *matrix, operand_use use, unsigned types,
                          sparse_matrix *result)
{
    if (!matrix) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: `%s` is null", operation, name);
    }
    instep_sparse_matrix given;
    TRY(SIZED_READ(instep_sparse_matrix, matrix, &given));
    TRY(check_fields(operation, name, &given));
    *result = (sparse_matrix){
        .whole = {device, operation, name, .dims = 2, .shape = {given.rows, given.columns}},
        .offsets_axis = given.format == INSTEP_COO ? NO_AXIS : (int)given.format - INSTEP_CSR,
    };
    const instep_tensor *tensors[] = {&given.row_indexes, &given.column_indexes, &given.values};
    static const char *const fields[] = {"row_indexes", "column_indexes", "values"};
    for (int i = 0; i < MATRIX_ARRAYS; i++) {
        const bool has_offsets = i == result->offsets_axis;
        FORMAT_TEXT(result->names[i], "%s->%s", name, has_offsets ? "offsets" : fields[i]);
        TRY((use == READ ? operand_read : operand_read_output)(
            device, operation, result->names[i], has_offsets ? &given.offsets : tensors[i],
            i == VALUES ? types : TAKES_INDEXES, &result->arrays[i]));
        for (int other = 0; use != READ && other < i; other++) {
            TRY(require_apart(&result->arrays[i], &result->arrays[other]));
        }
    }
    TRY(require_backend(&result->arrays[VALUES], ON_CPU | ON_CUDA));
    return check_lengths(result);
}

instep_status require_apart_from_sparse(const operand *output, const sparse_matrix *other)
{
    for (int i = 0; i < MATRIX_ARRAYS; i++) {
        TRY(require_apart(output, &other->arrays[i]));
    }
    return INSTEP_OK;
}

void sparse_transpose(sparse_matrix *changed)
{
    const operand rows = changed->arrays[ROWS];
    changed->arrays[ROWS] = changed->arrays[COLUMNS];
    changed->arrays[COLUMNS] = rows;
    changed->whole = operand_transposed(&changed->whole);
    changed->offsets_axis = changed->offsets_axis == NO_AXIS ? NO_AXIS : !changed->offsets_axis;
}

instep_status sparse_make_dense(workspace *room, operand_use use, sparse_matrix *replaced)
{
    for (int i = 0; i < MATRIX_ARRAYS; i++) {
        TRY(workspace_make_dense(room, use, 1, &replaced->arrays[i]));
    }
    return INSTEP_OK;
}

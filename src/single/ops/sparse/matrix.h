// A sparse matrix that has been checked as far as the host can, and the work on it that the public
// calls share.
#pragma once

#include "single/ops/workspace.h"

#include <instep/ops/sparse.h>

enum { ROWS, COLUMNS, VALUES, MATRIX_ARRAYS, NO_AXIS = -1 };

typedef struct sparse_matrix {
    operand whole;    // Just its name and shape.
    int offsets_axis; // ROWS for CSR, COLUMNS for CSC, and NO_AXIS for COO.
    operand arrays[MATRIX_ARRAYS];
    char names[MATRIX_ARRAYS][32]; // What the arrays' names point to.
} sparse_matrix;

#define READ_MATRIX(device, matrix, use, types, result)                                            \
    sparse_read(device, __func__, #matrix, matrix, use, types, result)

// `types` are those of the values.
instep_status sparse_read(const instep_device *device, const char *operation, const char *name,
                          const instep_sparse_matrix *matrix, operand_use use, unsigned types,
                          sparse_matrix *result);

static inline int64_t sparse_entries(const sparse_matrix *matrix)
{
    return matrix->arrays[VALUES].count;
}

instep_status require_apart_from_sparse(const operand *output, const sparse_matrix *other);

// The same arrays, seen the other way round.
void sparse_transpose(sparse_matrix *changed);

// Puts stand-ins in the place of the arrays that are not dense.
instep_status sparse_make_dense(workspace *room, operand_use use, sparse_matrix *replaced);

// ---- In convert.c. Arrays are dense.

// CSR with int32 indexes that are sound, whatever `source` holds. It may share its values.
instep_status sparse_sound_csr(workspace *room, const sparse_matrix *source, sparse_matrix *made);

// What a launch on rows does, and where its operands' rows lie.
#ifndef OPS_TRANSFORMER_ROWS_H
#define OPS_TRANSFORMER_ROWS_H

#include "types.h"

// Macros, so that the preprocessor can choose by them.
#define SOFTMAX 1
#define SOFTMAX_BACKWARD 2
#define RMS_NORM 3
#define RMS_NORM_BACKWARD 4
#define CROSS_ENTROPY 5

// The operands that have rows: the inputs a, b and c, and the output.
enum { ROW_INPUTS = 3, ROW_OUTPUT = ROW_INPUTS, ROW_SLOTS, ROW_DIMS = 7 };

// The memories of rows.cl go on from those.
enum { ROW_SIDE = ROW_SLOTS, ROW_TOTALS, ROW_FAULT, ROW_MEMORIES };

// Each row is dense. Of the dimensions before it, the fastest comes first here, and those that are
// evenly spaced have been merged.
typedef struct row_layout {
    i64 rows;
    i64 columns;
    i64 dims;
    i64 shape[ROW_DIMS];
    i64 strides[ROW_SLOTS][ROW_DIMS];
} row_layout;

// `dims` is the layout's, which a compiled kernel has as a constant.
FUNCTION void find_row(const row_layout *layout, int dims, u64 row, i64 *starts)
{
    UNROLLED
    for (int dim = 0; dim < dims; dim++) {
        const u64 outer = dim == dims - 1 ? 0 : quotient(row, layout->shape[dim]);
        const i64 place = (i64)(row - outer * layout->shape[dim]);
        UNROLLED
        for (int slot = 0; slot < ROW_SLOTS; slot++) {
            starts[slot] = (dim == 0 ? 0 : starts[slot]) + place * layout->strides[slot][dim];
        }
        row = outer;
    }
}

typedef struct row_parameters {
    row_layout layout;
    i64 rounds;   // The rows that a team takes, one after another.
    float scalar; // RMSNorm's epsilon, or cross-entropy's scale.
    i32 label_type;
    // For the CPU. A compiled kernel has them as constants.
    i32 operation;
    i32 inputs; // How many of a, b and c there are.
    i32 has_output;
    i32 type;
    i32 weight_type;
    i32 padding;
} row_parameters;

// Here b and c are the cosines and the sines.
typedef struct rope_parameters {
    row_layout layout;
    float direction; // -1 turns back.
    // For the CPU.
    i32 type;
    i32 pairs_halves;
    i32 group_rows;
} rope_parameters;

#endif

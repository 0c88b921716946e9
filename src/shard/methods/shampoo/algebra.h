// The calls that Shampoo and SOAP are made of. All matrices are dense, in fp32, and aligned.
//
// Each call takes one matrix, and nothing in it is chosen by timing. So the bits do not depend on
// what else a rank was dealt.
#pragma once

#include "single/ops/launch.h"
#include "single/runtime/holdings.h"

#include "shampoo/lines.h"

typedef struct matrix_view {
    instep_memory memory;
    int64_t rows; // As it is stored.
    int64_t columns;
    bool is_transposed;
} matrix_view;

static inline matrix_view transposed(matrix_view matrix)
{
    matrix.is_transposed = !matrix.is_transposed;
    return matrix;
}

// A matrix of the same shape, elsewhere.
static inline matrix_view placed_in(instep_memory room, matrix_view like)
{
    return (matrix_view){memory_part(room, 0, like.memory.bytes), like.rows, like.columns, false};
}

// The most that a rank's matrices need.
typedef struct bench_size {
    int64_t elements;    // Of a matrix.
    int64_t side;        // Of a factor.
    int64_t solver_room; // In bytes.
} bench_size;

// The scratch that a rank's matrices take turns in.
typedef struct workbench {
    instep_device *device;
    const kernel *lines;
    bool allows_tf32;

    instep_memory first;  // Room for any matrix or factor.
    instep_memory second; // For any factor, and so for any matrix that has two.
    instep_memory values; // An eigenvalue for each row of a factor.
    instep_memory sums;   // A double for each line,
    instep_memory places; // and one for each row of a factor.
    instep_memory totals;
    instep_memory solver_room;
} workbench;

// Makes `size` large enough for a matrix with a factor of `side`.
instep_status bench_size_admit(instep_device *device, int64_t elements, int64_t side,
                               bench_size *size);
int64_t bench_bytes(bench_size size);
instep_status bench_make(holdings *held, bench_size size, workbench *made);

// c = alpha a b + beta c
instep_status bench_multiply(const workbench *bench, double alpha, matrix_view a, matrix_view b,
                             double beta, matrix_view c);

// Replaces the gradient by Adam's step, and keeps that step's length for bench_graft().
instep_status bench_adam(const workbench *bench, line_job numbers, matrix_view gradient,
                         matrix_view mean, matrix_view mean_square);

// Replaces Adam's step by `direction` at the same length, unless that is zero or not finite.
instep_status bench_graft(const workbench *bench, matrix_view direction, matrix_view step);

// Finds the order in which the dot products of the two squares' rows fall.
instep_status bench_sort_rows(const workbench *bench, matrix_view a, matrix_view b);

// Copies a matrix with its rows (axis 0) or its columns in that order.
instep_status bench_permute(const workbench *bench, int axis, matrix_view source,
                            matrix_view target);

instep_status bench_set_identity(const workbench *bench, matrix_view square);

// These two are as in solvers.h. They wait for the device, to tell whether the result is of use.
instep_status bench_diagonalize(const workbench *bench, matrix_view square, bool *is_sound);
instep_status bench_orthogonalize(const workbench *bench, matrix_view square, bool *is_sound);

// After bench_diagonalize(): scales the eigenvectors, so that V'V is the root that `numbers` ask
// for.
instep_status bench_scale_to_root(const workbench *bench, line_job numbers, matrix_view vectors);

void shampoo_visit_kernels(kernel_visitor *visit);

// The decompositions that an optimizer's step needs. They work in place, allocate nothing, and
// leave their verdicts on the device. cuSOLVER itself may wait for the stream, so they are refused
// in a graph.
#pragma once

#include "single/ops/launch.h"

enum {
    SOLVERS_ALIGNMENT = 256, // In bytes. The libraries choose their kernels by alignment.
    SOLVERS_LONGEST_SIDE = 32000,
};

// Dense square matrices, evenly spaced. There is at least one, and it is not empty.
typedef struct square_batch {
    instep_memory memory;
    instep_dtype type; // fp32 or fp64.
    int64_t count;
    int64_t side;
    int64_t spacing; // In elements. 0 stands for side * side.
    // Without it, a matrix that starts on a multiple of SOLVERS_ALIGNMENT gets the same bits in any
    // batch. With it, CUDA takes many at once, which is far faster if they are small and have no
    // gaps between them.
    bool is_solved_together;
} square_batch;

// Loads the device's library. `user` says in the message what needs it.
instep_status solvers_load(const instep_device *device, const char *user);

// The bytes of `room` that either call below needs, for this batch or a shorter one. Its `memory`
// is not looked at. For a plan's device, which has no library to ask, it is an estimate.
instep_status solvers_room(instep_stream *stream, const square_batch *batch, int64_t *bytes);

// Below, `room` starts on a multiple of SOLVERS_ALIGNMENT. `infos` gets an int32 for each matrix,
// which is 0 unless it held a NaN or an infinity, or did not converge. Its results are then of no
// use, and those of the others are unharmed.

// Replaces each symmetric matrix by its eigenvectors, one a ROW, so that it was V' diag(values) V.
// Only the upper triangle is read. `values` is [count, side], dense and ascending.
instep_status solvers_diagonalize(instep_stream *stream, const square_batch *batch,
                                  instep_memory values, instep_memory infos, instep_memory room);

// Makes the ROWS of each matrix orthonormal, from the first on, by Householder's QR: if A' = Q R,
// then A becomes Q'. A row may change its sign. The matrix may be of any rank.
instep_status solvers_orthogonalize(instep_stream *stream, const square_batch *batch,
                                    instep_memory infos, instep_memory room);

void solvers_visit_kernels(kernel_visitor *visit);

// Muon as torch.optim describes it, in plain loops that share nothing with the library.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// To nearest, ties to even.
double as_bf16(double value);

// The orthogonalised `update`, as a new array for free(). With `like_pytorch` it rounds to bf16
// where PyTorch does, and otherwise it is in fp64.
double *orthogonalised(const double *update, int64_t rows, int64_t columns, const double abc[3],
                       int turns, double eps, bool like_pytorch);

// The 2-norm of a - b; `b` may be null.
double distance(const double *a, const double *b, int64_t count);

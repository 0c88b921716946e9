// torch.optim.Adafactor on one tensor, in plain fp64. It shares nothing with the library.
#pragma once

#include "optimizer/fixture.h"

typedef struct plain_tensor {
    int64_t count;
    int64_t matrices; // 0 for a vector or a scalar.
    int64_t rows;
    int64_t columns;
    double epsilon; // The default of eps1.
    int steps;
    double *weights;
    double *variance;
    double *row_var;
    double *col_var;
} plain_tensor;

// Its weights are zeros.
plain_tensor plain_create(const instep_parameter *description);
void plain_free(plain_tensor *tensor);

// `settings` may be null, and may hold more than the rule's options.
double setting_or(const setting *settings, const char *name, double fallback);
void plain_step(plain_tensor *tensor, const setting *settings, const double *gradients);

// SparseAdam in fp64, on a dense gradient with a mask. It shares nothing with the library.
#pragma once

#include "sparse/rows.h"

typedef struct model_options {
    double lr;
    double beta1;
    double beta2;
    double eps;
    bool maximize;
} model_options;

typedef struct model_table {
    int64_t rows;
    int64_t width;
    int64_t steps;
    double *weights;
    double *mean;
    double *mean_square;
    double *gradient;
    bool *is_touched; // For each row.
    bool has_gradient;
} model_table;

model_table model_make(int64_t rows, int64_t width, const double *weights);
void model_free(model_table *table);

void model_add(model_table *table, row_list gradient);
double model_squares(const model_table *table);

// Scales the gradient, limits each element's size, steps, and clears the gradient.
void model_step(model_table *table, model_options options, double scale, double limit);

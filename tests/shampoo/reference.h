// Shampoo and SOAP in fp64, as their papers have them. It shares nothing with the library: SOAP's
// momentum stays in the weights' own coordinates, and eigenvectors are columns.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct plain_options {
    bool is_soap, maximize, corrects_bias;
    double lr, beta1, weight_decay;
    double adam_beta2, adam_eps;
    double factor_beta, factor_eps;
    int frequency, start;
} plain_options;

typedef struct plain_tensor {
    int sizes[2];
    bool has_side[2];
    int steps;
    double *weights, *mean, *mean_square;
    double *factors[2];
    double *transforms[2]; // Shampoo's inverse roots, or SOAP's eigenvectors.
} plain_tensor;

// All but the sizes and the sides start as zeros.
void plain_allocate(plain_tensor *tensor);
void plain_free(plain_tensor *tensor);

void plain_step(const plain_options *options, plain_tensor *tensor, const double *gradient);

// A new array, for free(). `a` is [m, k] and `b` is [k, n], once those that flip are transposed.
double *plain_product(int m, int k, int n, const double *a, bool flips_a, const double *b,
                      bool flips_b);

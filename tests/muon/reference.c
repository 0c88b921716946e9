#include "muon/reference.h"

#include "support/checks.h"

#include <math.h>
#include <stdlib.h>

typedef double rounding(double value);

double as_bf16(double value)
{
    int exponent = 0;
    const double significand = frexp(value, &exponent);
    return ldexp(nearbyint(significand * 256), exponent - 8);
}

static double as_it_is(double value)
{
    return value;
}

double distance(const double *a, const double *b, int64_t count)
{
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        const double difference = a[i] - (b ? b[i] : 0);
        squares += difference * difference;
    }
    return sqrt(squares);
}

static double *transposed(const double *matrix, int64_t rows, int64_t columns)
{
    double *result = host_array(rows * columns, sizeof(double));
    for (int64_t i = 0; i < rows * columns; i++) {
        result[i % columns * rows + i / columns] = matrix[i];
    }
    return result;
}

// alpha left right + beta right, as a new array. Only a square `left` takes a beta.
static double *product(rounding *rounded, double alpha, const double *left, const double *right,
                       double beta, int64_t rows, int64_t depth, int64_t columns)
{
    double *result = host_array(rows * columns, sizeof(double));
    for (int64_t row = 0; row < rows; row++) {
        double *sums = result + row * columns;
        for (int64_t k = 0; k < depth; k++) {
            const double factor = alpha * left[row * depth + k] + (k == row ? beta : 0);
            for (int64_t column = 0; column < columns; column++) {
                sums[column] += factor * right[k * columns + column];
            }
        }
        for (int64_t column = 0; column < columns; column++) {
            sums[column] = rounded(sums[column]);
        }
    }
    return result;
}

static double *orthogonalised_wide(const double *update, int64_t side, int64_t length,
                                   const double abc[3], int turns, double eps, rounding *rounded)
{
    double *x = host_array(side * length, sizeof(double));
    for (int64_t i = 0; i < side * length; i++) {
        x[i] = rounded(update[i]);
    }
    const double norm = fmax(rounded(distance(x, NULL, side * length)), eps);
    for (int64_t i = 0; norm > 0 && i < side * length; i++) {
        x[i] = rounded(x[i] / norm);
    }
    for (int turn = 0; turn < turns; turn++) {
        double *flipped = transposed(x, side, length);
        double *gram = product(rounded, 1, x, flipped, 0, side, length, side);
        double *powers = product(rounded, abc[2], gram, gram, abc[1], side, side, side);
        double *next = product(rounded, 1, powers, x, abc[0], side, side, length);
        free(flipped);
        free(gram);
        free(powers);
        free(x);
        x = next;
    }
    return x;
}

double *orthogonalised(const double *update, int64_t rows, int64_t columns, const double abc[3],
                       int turns, double eps, bool like_pytorch)
{
    rounding *rounded = like_pytorch ? as_bf16 : as_it_is;
    if (rows <= columns) {
        return orthogonalised_wide(update, rows, columns, abc, turns, eps, rounded);
    }
    const int64_t side = columns;
    const int64_t length = rows;
    double *wide = transposed(update, length, side);
    double *wide_result = orthogonalised_wide(wide, side, length, abc, turns, eps, rounded);
    double *result = transposed(wide_result, side, length);
    free(wide);
    free(wide_result);
    return result;
}

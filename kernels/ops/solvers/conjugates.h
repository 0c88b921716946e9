// Spreads LAPACK's eigenvectors into complex ones. There, two real columns hold the real and the
// imaginary parts for a pair of conjugates, of which the first has the positive imaginary part.
#ifndef OPS_SOLVERS_CONJUGATES_H
#define OPS_SOLVERS_CONJUGATES_H

#include "ops/real.h"

enum { CONJUGATE_THREADS = 256 };

typedef struct conjugate_parameters {
    i64 count; // Of the complex numbers in all.
    i64 side;
    i64 type;
} conjugate_parameters;

// `values` and `packed` are column-major, and `vectors` is row-major.
FUNCTION void spread_element(const conjugate_parameters *given, GLOBAL const void *values,
                             GLOBAL const void *packed, GLOBAL void *vectors, i64 element)
{
    const int type = (int)given->type;
    const i64 side = given->side;
    const i64 matrix = element / side / side;
    const i64 row = element / side % side;
    const i64 column = element % side;
    const double imaginary = real_at(type, values, (2 * matrix + 1) * side + column);
    const i64 first = (matrix * side + column - (imaginary < 0)) * side + row;
    const double second = imaginary != 0 ? real_at(type, packed, first + side) : 0;
    set_real(type, vectors, 2 * element, real_at(type, packed, first));
    set_real(type, vectors, 2 * element + 1, imaginary < 0 ? -second : second);
}

#endif

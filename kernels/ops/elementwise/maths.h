// Every element-wise operation. Where `operation` and `form` are constants, the rest falls away.
#ifndef OPS_ELEMENTWISE_MATHS_H
#define OPS_ELEMENTWISE_MATHS_H

#include "ops/elementwise/numbers.h"
#include "ops/elementwise/walk.h"

#if NUMBER == INT64

typedef u64 wrapping; // Signed overflow would be undefined.

FUNCTION number magnitude(number a)
{
    return a < 0 ? (number)(0 - (wrapping)a) : a;
}

#else

#include "ops/elementwise/activations.h"

typedef number wrapping;

FUNCTION number magnitude(number a)
{
    return fabs(a);
}

FUNCTION number apply_to_floats(int operation, number a, number b)
{
    switch (operation) {
    case DO_RECIPROCAL:
        return 1 / a;
    case DO_SQRT:
        return sqrt(a);
    case DO_RSQRT:
        return 1 / sqrt(a);
    case DO_EXP:
        return exp(a);
    case DO_EXPM1:
        return expm1(a);
    case DO_LOG:
        return log(a);
    case DO_LOG1P:
        return log1p(a);
    case DO_SIN:
        return sin(a);
    case DO_COS:
        return cos(a);
    case DO_TAN:
        return tan(a);
    case DO_ERF:
        return erf(a);
    case DO_FLOOR:
        return floor(a);
    case DO_CEIL:
        return ceil(a);
    case DO_ROUND:
        return rint(a);
    case DO_TRUNCATE:
        return trunc(a);
    case DO_DIVIDE:
        return a / b;
    case DO_POWER:
        return pow(a, b);
    default:
        return activate(operation, a).value;
    }
}

#endif

FUNCTION bool compare(int comparison, number a, number b)
{
    switch (comparison) {
    case DO_EQUAL:
        return a == b;
    case DO_NOT_EQUAL:
        return a != b;
    case DO_LESS:
        return a < b;
    case DO_LESS_EQUAL:
        return a <= b;
    case DO_GREATER:
        return a > b;
    default:
        return a >= b;
    }
}

// Comparisons with a NaN are false, and each choice is so put that this passes the NaN on.
FUNCTION number apply_plainly(int operation, number a, number b, number c, number scalar)
{
    switch (operation) {
    case DO_COPY:
        return a;
    case DO_FILL:
        return scalar;
    case DO_SCALE:
        return (number)((wrapping)a * (wrapping)scalar);
    case DO_WHERE:
        return a != 0 ? b : c;
    case DO_MASKED_FILL:
        return a != 0 ? scalar : b;
    case DO_NEGATE:
        return (number)(-(wrapping)a);
    case DO_ABS:
        return magnitude(a);
    case DO_SIGN:
        return a > 0 ? 1 : a < 0 ? -1 : a;
    case DO_SQUARE:
        return (number)((wrapping)a * (wrapping)a);
    case DO_ADD:
        return (number)((wrapping)a + (wrapping)b);
    case DO_SUBTRACT:
        return (number)((wrapping)a - (wrapping)b);
    case DO_MULTIPLY:
        return (number)((wrapping)a * (wrapping)b);
    case DO_MINIMUM:
        return b < a || compare(DO_NOT_EQUAL, b, b) ? b : a;
    case DO_MAXIMUM:
        return b > a || compare(DO_NOT_EQUAL, b, b) ? b : a;
    default:
#if NUMBER != INT64
        if (operation < DO_EQUAL) {
            return apply_to_floats(operation, a, b);
        }
#endif
        return compare(operation, a, b) ? 1 : 0;
    }
}

typedef struct results {
    number first;
    number second;
} results;

FUNCTION results apply(int operation, int form, number a, number b, number c, number scalar)
{
    results made = {0, 0};
    if (form == FORM_PLAIN) {
        made.first = apply_plainly(operation, a, b, c, scalar);
        return made;
    }
#if NUMBER != INT64
    const activated at = activate(operation, a);
    made.first = form == FORM_GATE ? at.value * b
                                   : pass_back(operation, at, form == FORM_BACKWARD ? b : b * c);
    made.second = at.value * c;
#endif
    return made;
}

#endif

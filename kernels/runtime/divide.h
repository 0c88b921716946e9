#include "types.h"

enum { DIVIDE_THREADS = 256 };

typedef struct divide_parameters {
    i64 count;
    double divisor;
    i64 type; // FP32 or FP64.
} divide_parameters;

FUNCTION void divide_element(GLOBAL void *values, i64 index, divide_parameters parameters)
{
    if (parameters.type == FP64) {
        ((GLOBAL double *)values)[index] /= parameters.divisor;
    } else {
        ((GLOBAL float *)values)[index] /= (float)parameters.divisor;
    }
}

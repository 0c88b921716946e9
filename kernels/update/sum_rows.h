#include "types.h"

enum { SUM_THREADS = 256, SUM_ELEMENTS = 4 * SUM_THREADS };

typedef struct sum_parameters {
    i64 count; // In a row. The rows lie one after another.
    i32 rows;
    i32 keeps_target;
    i64 type; // Of the rows. CUDA and OpenCL compile it in.
} sum_parameters;

// target = factor source + diagonal I, for each square matrix of a batch. A group takes one row.
#include "types.h"

enum { LINEAR_THREADS = 128 };

typedef struct linear_parameters {
    i64 side;
    i64 spacing;
    float factor;
    float diagonal;
} linear_parameters;

// Every `stride`th element of the group's row, from `first` on.
FUNCTION void linear_row(int type, GLOBAL const void *source, GLOBAL void *target,
                         linear_parameters job, i64 group, i64 first, i64 stride)
{
    const i64 row = group % job.side;
    const i64 start = group / job.side * job.spacing + row * job.side;
    for (i64 column = first; column < job.side; column += stride) {
        const float scaled = job.factor * load_float(type, source, start + column);
        store_float(type, target, start + column, scaled + (column == row ? job.diagonal : 0));
    }
}

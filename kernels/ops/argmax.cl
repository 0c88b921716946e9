// Where each row is largest. A team takes a row.
#include "ops/argmax.h"

KERNEL argmax(MEMORY(matrix), MEMORY(indexes), matrix_layout layout)
{
    SHARED i64 candidates[TEAMS][LANES];
    const i64 row = GROUP_INDEX * TEAMS + TEAM;
    // A team without a row has no columns, but must still reach the barrier.
    const i64 columns = row < layout.rows ? layout.columns : 0;
    GLOBAL const float *values = VIEW(float, matrix) + row * columns;

    candidates[TEAM][LANE] = best_column(values, LANE, columns, LANES);
    BARRIER();

    if (LANE == 0 && row < layout.rows) {
        i64 best = 0;
        for (int lane = 0; lane < LANES; lane++) {
            best = better_column(values, best, candidates[TEAM][lane]);
        }
        VIEW(i64, indexes)[row] = best;
    }
}

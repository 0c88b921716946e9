// The sum of each column. A group takes LANES columns, and deals their rows out to its teams.
#include "ops/layout.h"

KERNEL column_sums(MEMORY(matrix), MEMORY(sums), matrix_layout layout)
{
    SHARED float parts[TEAMS][LANES];
    const i64 column = GROUP_INDEX * LANES + LANE;
    const i64 rows = column < layout.columns ? layout.rows : 0;

    float part = 0;
    for (i64 row = TEAM; row < rows; row += TEAMS) {
        part += VIEW(float, matrix)[row * layout.columns + column];
    }
    parts[TEAM][LANE] = part;
    BARRIER();

    if (TEAM == 0 && column < layout.columns) {
        float sum = 0;
        for (int team = 0; team < TEAMS; team++) {
            sum += parts[team][LANE];
        }
        VIEW(float, sums)[column] = sum;
    }
}

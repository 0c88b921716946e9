// Each row's loss and gradient. A team takes a row.
#include "ops/cross_entropy.h"

KERNEL cross_entropy(MEMORY(logits), MEMORY(labels), MEMORY(losses), MEMORY(gradient),
                     MEMORY(fault), cross_entropy_parameters parameters)
{
    SHARED float peaks[TEAMS][LANES];
    SHARED float sums[TEAMS][LANES];
    const i64 row = GROUP_INDEX * TEAMS + TEAM;
    // A team without a row has no columns, but must still reach the barriers.
    const bool has_row = row < parameters.layout.rows;
    const i64 columns = has_row ? parameters.layout.columns : 0;
    const i64 label = has_row ? VIEW(i64, labels)[row] : 0;
    GLOBAL const float *values = VIEW(float, logits) + row * columns;

    peaks[TEAM][LANE] = largest(values, LANE, columns, LANES);
    BARRIER();
    softmax distribution = {peaks[TEAM][0], 0};
    for (int lane = 1; lane < LANES; lane++) {
        distribution.peak = raise_peak(distribution.peak, peaks[TEAM][lane]);
    }

    sums[TEAM][LANE] = sum_exponentials(values, LANE, columns, LANES, distribution.peak);
    BARRIER();
    for (int lane = 0; lane < LANES; lane++) {
        distribution.sum += sums[TEAM][lane];
    }

    // The gradient may replace the logits, so the label's is read by the lane that will write it.
    if (has_row && LANE == (u64)label % LANES) {
        const float loss =
            row_loss(values, row, columns, label, distribution, VIEW(index_fault, fault));
        VIEW(float, losses)[row] = loss;
    }
    if (parameters.wants_gradient) {
        write_gradient(values, LANE, columns, LANES, label, distribution, parameters.scale,
                       VIEW(float, gradient) + row * columns);
    }
}

// Adds the squares of the summed rows to the tally, with a piece for a block. Compiled for a
// REAL_TYPE.
#include "sparse/pieces.h"
#include "update/norm.h"

KERNEL measure(MEMORY(tables), MEMORY(entries), MEMORY(sums), MEMORY(tally), piece_launch launch)
{
    SHARED real scratch[THREADS];
    const row_piece part = GROUP_PIECE;
    const int count = is_measured_here(part) ? part.count : 0;
    GLOBAL const real *gradients = (GLOBAL const real *)(VIEW(char, sums) + place_in_sums(part));
    real columns[QUAD] = {0};
    for (int first = THREAD_INDEX * QUAD; first < count; first += THREADS * QUAD) {
        UNROLLED
        for (int i = 0; i < QUAD; i++) {
            const real gradient = first + i < count ? gradients[first + i] : 0;
            columns[i] += gradient * gradient;
        }
    }
    const real mine = add_as_neighbours(columns, QUAD);
    const real squares = SUM_32_LANES(mine, scratch);
    if (THREAD_INDEX == 0 && count > 0) {
        const double sum = without_overflow(squares, REAL_TYPE, gradients, count);
        deposit_into(VIEW(u64, tally) + GROUP_INDEX % TALLY_COPIES * TALLY_BINS, sum);
        mark_unless_finite(VIEW(u64, tally), part.table->tensor, sum);
    }
}

// A group multiplies one column by the Q, or its transpose, that a QR has left as reflectors. Each
// thread keeps to its own rows.
#include "ops/real_type.h"
#include "ops/solvers/batches.h"

// Its 1 on the diagonal is not stored.
FUNCTION real reflector_at(GLOBAL const real *vector, int diagonal, int row)
{
    return row > diagonal ? vector[row] : (real)(row == diagonal);
}

KERNEL reflect(MEMORY(reflectors), MEMORY(factors), MEMORY(targets), reflect_parameters parameters)
{
    SHARED real scratch[THREADS];
    const int rows = parameters.rows;
    const i64 matrix = quotient(GROUP_INDEX, parameters.columns);
    const int column = (int)(GROUP_INDEX - matrix * parameters.columns);
    GLOBAL real *target = VIEW(real, targets) + matrix * parameters.target_spacing + column * rows;

    int count = parameters.reflectors;
    if (parameters.starts_as_identity) {
        for (int row = THREAD_INDEX; row < rows; row += THREADS) {
            target[row] = row == column;
        }
        count = column + 1; // The later ones would meet only zeros.
    }
    for (int turn = 0; turn < count; turn++) {
        const int index = parameters.is_transposed ? turn : count - 1 - turn;
        GLOBAL const real *vector =
            VIEW(real, reflectors) + matrix * parameters.reflector_spacing + index * rows;
        const int first = index / THREADS * THREADS + THREAD_INDEX;
        real product = 0;
        for (int row = first; row < rows; row += THREADS) {
            product += reflector_at(vector, index, row) * target[row];
        }
        product = SUM_32_LANES(product, scratch);
        BARRIER();
        scratch[THREAD_INDEX] = product;
        BARRIER();
        const real factor = VIEW(real, factors)[matrix * parameters.factor_spacing + index];
        const real step = factor * scratch[0];
        for (int row = first; row < rows; row += THREADS) {
            target[row] -= step * reflector_at(vector, index, row);
        }
    }
}

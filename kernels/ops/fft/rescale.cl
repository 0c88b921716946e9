// For complex numbers of TYPE. With SYMMETRIZES, it also makes half a spectrum into that of a real
// signal, as cuFFT's results for any other are undefined. It then does not work in place.
#include "ops/fft/rescale.h"
#include "ops/real_type.h"

#if TYPE == FP64
typedef double2 number;
#else
typedef float2 number;
#endif

// Where the first frequency of the halved axis, or an even length's last, has its conjugate: in the
// same plane, at the negated frequencies of the other axes. -1 for the rest.
FUNCTION i64 find_mirror(const rescale_parameters *given, i64 index)
{
    const i64 stored = given->lengths[2] / 2 + 1;
    i64 rest = quotient(index, stored);
    const i64 frequency = index - rest * stored;
    if (frequency != 0 && 2 * frequency != given->lengths[2]) {
        return -1;
    }
    i64 stride = stored;
    UNROLLED
    for (int axis = 1; axis >= 0; axis--) {
        const i64 length = given->lengths[axis];
        const i64 outer = quotient(rest, length);
        const i64 place = rest - outer * length;
        index += place == 0 ? 0 : (length - 2 * place) * stride;
        stride *= length;
        rest = outer;
    }
    return index;
}

KERNEL rescale(MEMORY(source), MEMORY(target), rescale_parameters parameters)
{
    const i64 first = GROUP_INDEX * RESCALE_GROUP + THREAD_INDEX;
    number values[RESCALE_TURNS];
    UNROLLED
    for (int turn = 0; turn < RESCALE_TURNS; turn++) {
        const i64 index = first + turn * THREADS;
        values[turn] = VIEW(number, source)[index < parameters.count ? index : 0];
    }
    UNROLLED
    for (int turn = 0; turn < RESCALE_TURNS; turn++) {
        const i64 index = first + turn * THREADS;
        if (index >= parameters.count) {
            return;
        }
        number value = values[turn];
        const i64 mirror = SYMMETRIZES ? find_mirror(&parameters, index) : -1;
        if (mirror >= 0) {
            const number other = VIEW(number, source)[mirror];
            value.x = value.x / 2 + other.x / 2;
            value.y = mirror == index ? 0 : value.y / 2 - other.y / 2;
        }
        value.x *= (real)parameters.scales[0];
        value.y *= (real)parameters.scales[1];
        VIEW(number, target)[index] = value;
    }
}

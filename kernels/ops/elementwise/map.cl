// The one kernel of the element-wise operations: OPERATION in FORM, with arithmetic in NUMBER.
// A, B and C are the inputs' types and R and S the outputs', or 0. A thread takes PACK neighbours
// at a time, along the first of DIMS dimensions. Inputs that repeat along it have a bit in REPEATS.
#define ROUGH (NUMBER == FP32 && (R == BF16 || R == FP16) && S != FP32)

#include "ops/elementwise/maths.h"
#include "ops/elementwise/number_packs.h"

#define TURNS MAP_TURNS(PACK)

FUNCTION pack fetch(int type, int slot, GLOBAL const void *array, const i64 *offsets)
{
    if (type == 0) {
        const pack none = {{0}};
        return none;
    }
    return load_pack(type, REPEATS >> slot & 1 ? 1 : PACK, array, offsets[slot]);
}

FUNCTION number element(int type, int slot, const pack *fetched, int i)
{
    return type == 0 ? 0 : pack_number(type, fetched, REPEATS >> slot & 1 ? 0 : i);
}

KERNEL map(MEMORY(a), MEMORY(b), MEMORY(c), MEMORY(r), MEMORY(s), map_parameters parameters)
{
    const i64 start = (GROUP_INDEX * TURNS * THREADS + THREAD_INDEX) * PACK;
    i64 offsets[TURNS][MAP_SLOTS];
    pack inputs[TURNS][MAP_INPUTS];

    // All loads come first. The compiler may not move them above stores that could be in place.
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        u64 rest = start + turn * THREADS * PACK;
        if (rest < (u64)parameters.places.count) {
            UNROLLED
            for (int dim = 0; dim < DIMS; dim++) {
                const u64 length = parameters.places.shape[dim];
                const u64 outer = dim == DIMS - 1 ? 0 : quotient(rest, length);
                const i64 place = rest - outer * length;
                UNROLLED
                for (int slot = 0; slot < MAP_SLOTS; slot++) {
                    const i64 stride = dim == 0 && PACK > 1 ? !(REPEATS >> slot & 1)
                                                            : parameters.places.strides[slot][dim];
                    offsets[turn][slot] = (dim == 0 ? 0 : offsets[turn][slot]) + place * stride;
                }
                rest = outer;
            }
            inputs[turn][0] = fetch(A, 0, VIEW(void, a), offsets[turn]);
            inputs[turn][1] = fetch(B, 1, VIEW(void, b), offsets[turn]);
            inputs[turn][2] = fetch(C, 2, VIEW(void, c), offsets[turn]);
        }
    }

    const number scalar = to_number(NUMBER, parameters.scalar);
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        if (start + turn * THREADS * PACK < parameters.places.count) {
            number first[PACK];
            number second[PACK];
            UNROLLED
            for (int i = 0; i < PACK; i++) {
                const results made = apply(OPERATION, FORM, element(A, 0, &inputs[turn][0], i),
                                           element(B, 1, &inputs[turn][1], i),
                                           element(C, 2, &inputs[turn][2], i), scalar);
                first[i] = made.first;
                second[i] = made.second;
            }
            store_numbers(R, PACK, VIEW(void, r), offsets[turn][MAP_INPUTS], first);
            if (S != 0) {
                store_numbers(S, PACK, VIEW(void, s), offsets[turn][MAP_INPUTS + 1], second);
            }
        }
    }
}

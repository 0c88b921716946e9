// Packs of any type, as numbers.
#ifndef OPS_ELEMENTWISE_NUMBER_PACKS_H
#define OPS_ELEMENTWISE_NUMBER_PACKS_H

#include "ops/elementwise/numbers.h"
#include "ops/pack.h"

FUNCTION number pack_number(int type, const pack *loaded, int place)
{
    return type == FP16 ? (number)pack_float(type, loaded, place)
                        : to_number(type, pack_bits(type, loaded, place));
}

// `count` is at most 8.
FUNCTION void store_numbers(int type, int count, GLOBAL void *array, i64 index,
                            const number *values)
{
    if (is_half(type)) {
        float narrow[8];
        UNROLLED
        for (int i = 0; i < count; i++) {
            narrow[i] = narrowed(values[i]);
        }
        store_floats(type, count, array, index, narrow);
    } else {
        pack stored;
        UNROLLED
        for (int i = 0; i < count; i++) {
            pack_set_bits(type, &stored, i, to_bits(type, values[i]));
        }
        store_pack(type, count, array, index, &stored);
    }
}

#endif

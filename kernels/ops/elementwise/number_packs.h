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

FUNCTION pack pack_of_numbers(int type, int count, const number *values)
{
    pack made;
    UNROLLED
    for (int i = 0; i < count; i++) {
        if (!is_half(type)) {
            pack_set_bits(type, &made, i, to_bits(type, values[i]));
        } else if (i % 2 == 0) {
            made.words[i / 2] =
                two_halves(type, narrowed(values[i]), narrowed(values[count > 1 ? i + 1 : i]));
        }
    }
    return made;
}

FUNCTION void store_numbers(int type, int count, GLOBAL void *array, i64 index,
                            const number *values)
{
    const pack stored = pack_of_numbers(type, count, values);
    store_pack(type, count, array, index, &stored);
}

#endif

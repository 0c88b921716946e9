// Reduces rows of TURNS elements, which are too short for a thread each. The input is dense, and is
// given as one row whose chunks hold PACK of the true ones. Those fill TURNS packs, and give one.
#include "ops/reductions/teams.h"

FUNCTION number element_of(const pack *rows, int row, int place)
{
    const int index = row * TURNS + place;
    return pack_number(TYPE, &rows[index / PACK], index % PACK);
}

KERNEL reduce_short(MEMORY(input), MEMORY(output), MEMORY(earlier_places), MEMORY(places),
                    line_parameters given)
{
    line taken = find_line(&given, GROUP_INDEX * THREADS + THREAD_INDEX, true, PACK);
    pack rows[TURNS];
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        rows[turn] = fetch(&given, &taken, turn * PACK, VIEW(void, input));
    }
    pack results;
    UNROLLED
    for (int row = 0; row < PACK; row++) {
        finding found = {element_of(rows, row, 0), 0};
        UNROLLED
        for (int place = 1; place < TURNS; place++) {
            const finding next = {element_of(rows, row, place), place};
            found = merge(OPERATION, SEARCH, found, next);
        }
        const u64 bits = to_bits(RESULT, finished(found.value, given.divisor));
        pack_set_bits(RESULT, &results, row, SEARCH ? found.place : bits);
    }
    taken.count /= TURNS;
    deliver(&given, &taken, 0, &results, VIEW(void, output), taken.chunk * PACK);
}

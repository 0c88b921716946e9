// One pass of a reduction by OPERATION: each line becomes one value a column. A SEARCH also gives
// the value's place on the axis, and in its last pass nothing else. A thread has TURNS loads in
// flight.
#include "ops/reductions/teams.h"

// The values that a team ends with.
#define WAYS (ALONG ? 1 : PACK)

// Summing a batch by itself first keeps the chains of additions short.
FUNCTION void take_batch(const pack *batch, int first, int step, finding *found)
{
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        number total = pack_number(TYPE, &batch[0], i);
        UNROLLED
        for (int turn = 0; turn < TURNS; turn++) {
            const number value = pack_number(TYPE, &batch[turn], i);
            if (SEARCH && beats(OPERATION, value, found[i].value)) {
                found[i].value = value;
                found[i].place = first + turn * step;
            }
            total = turn == 0 ? value : combine(OPERATION, total, value);
        }
        found[i].value = SEARCH ? found[i].value : combine(OPERATION, found[i].value, total);
    }
}

FUNCTION void reduce_in_thread(const line_parameters *given, const seat *mine,
                               GLOBAL const void *input, finding *found)
{
    const int start = mine->lane * (ALONG ? PACK : 1);
    const int step = given->lanes * (ALONG ? PACK : 1);
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        found[i].value = IDENTITY;
        found[i].place = start;
    }
    for (int first = start; first < mine->taken.count; first += TURNS * step) {
        pack batch[TURNS];
        UNROLLED
        for (int turn = 0; turn < TURNS; turn++) {
            batch[turn] = fetch(given, &mine->taken, input, first + turn * step);
        }
        take_batch(batch, first, step, found);
    }
    UNROLLED
    for (int i = 1; ALONG && i < PACK; i++) {
        found[i].place += i;
        found[0] = merge(OPERATION, SEARCH, found[0], found[i]);
    }
}

// For lane 0. The lanes that write in one round are not those that write in the next.
FUNCTION void reduce_in_team(int lanes, const seat *mine, SHARED_POINTER number *values,
                             SHARED_POINTER int *places, finding *found)
{
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
        UNROLLED
        for (int way = 0; way < WAYS; way++) {
            if (mine->lane >= distance && mine->lane < 2 * distance) {
                values[way * THREADS + THREAD_INDEX] = found[way].value;
                if (SEARCH) {
                    places[way * THREADS + THREAD_INDEX] = found[way].place;
                }
            }
        }
        BARRIER();
        UNROLLED
        for (int way = 0; way < WAYS; way++) {
            if (mine->lane < distance) {
                const int partner = way * THREADS + THREAD_INDEX + distance * mine->width;
                const finding other = {values[partner], SEARCH ? places[partner] : 0};
                found[way] = merge(OPERATION, SEARCH, found[way], other);
            }
        }
    }
}

KERNEL reduce(MEMORY(input), MEMORY(output), MEMORY(earlier_places), MEMORY(places),
              line_parameters given)
{
    SHARED number team_values[WAYS * THREADS];
    SHARED int team_places[SEARCH ? WAYS * THREADS : 1];
    const seat mine = take_seat(&given, GROUP_INDEX);
    finding found[PACK];
    reduce_in_thread(&given, &mine, VIEW(void, input), found);
    reduce_in_team(given.lanes, &mine, team_values, team_places, found);
    if (mine.lane > 0 || mine.taken.count == 0) {
        return;
    }

    number results[PACK];
    UNROLLED
    for (int way = 0; way < WAYS; way++) {
        const bool is_mean = OPERATION == TAKE_SUM && NUMBER != INT64 && given.divisor > 0;
        results[way] = is_mean ? found[way].value / (number)given.divisor : found[way].value;
        if (SEARCH) {
            const i64 earlier = dense_offset(&given, &mine.taken, found[way].place) + way;
            VIEW(i64, places)
            [mine.taken.total + way] = given.has_earlier ? VIEW(i64, earlier_places)[earlier]
                                                         : mine.taken.first + found[way].place;
        }
    }
    if (!SEARCH || given.chunks > 1) {
        deliver(&given, VIEW(void, output), mine.taken.total, WAYS, results);
    }
}

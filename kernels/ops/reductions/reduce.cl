// One pass of a reduction by OPERATION: each line becomes one value a column. A SEARCH also gives
// the value's place on the axis, and in its last pass nothing else. A thread has TURNS loads in
// flight.
#include "ops/reductions/teams.h"

// The values that a team ends with.
#define WAYS (ALONG ? 1 : PACK)

// Summing a batch by itself first keeps the chains of additions short. A search along the axis
// notes just the winning pack, which is cheaper than its element.
FUNCTION void take_batch(const pack *batch, int first, int step, finding *found)
{
    UNROLLED
    for (int way = 0; way < WAYS; way++) {
        number total = IDENTITY;
        UNROLLED
        for (int turn = 0; turn < TURNS; turn++) {
            const number value =
                ALONG ? pack_total(&batch[turn]) : pack_number(TYPE, &batch[turn], way);
            if (SEARCH && beats(OPERATION, value, found[way].value)) {
                found[way].value = value;
                found[way].place = first + turn * step;
            }
            total = turn == 0 ? value : combine(OPERATION, total, value);
        }
        found[way].value = SEARCH ? found[way].value : combine(OPERATION, found[way].value, total);
    }
}

FUNCTION void reduce_in_thread(const line_parameters *given, const seat *mine,
                               GLOBAL const void *input, finding *found)
{
    const line *taken = &mine->taken;
    const int start = mine->lane * (ALONG ? PACK : 1);
    const int step = given->lanes * (ALONG ? PACK : 1);
    const i64 stride = ALONG ? 1 : given->stride;
    UNROLLED
    for (int way = 0; way < WAYS; way++) {
        found[way].value = IDENTITY;
        found[way].place = start;
    }
    for (int first = start; first < taken->count; first += TURNS * step) {
        pack batch[TURNS];
        if (is_whole(given, taken, first) && is_whole(given, taken, first + (TURNS - 1) * step)) {
            GLOBAL const char *next =
                (GLOBAL const char *)input + (taken->source + first * stride) * type_size(TYPE);
            UNROLLED
            for (int turn = 0; turn < TURNS; turn++) {
                batch[turn] = load_pack(TYPE, PACK, next, 0);
                next += step * stride * type_size(TYPE);
            }
        } else {
            UNROLLED
            for (int turn = 0; turn < TURNS; turn++) {
                batch[turn] = fetch(given, taken, first + turn * step, input);
            }
        }
        take_batch(batch, first, step, found);
    }
}

// The first element of the winning pack that is as good as the winner.
FUNCTION int place_in_pack(const line_parameters *given, const line *taken, finding winner,
                           GLOBAL const void *input)
{
    const pack loaded = fetch(given, taken, winner.place, input);
    int place = winner.place;
    UNROLLED
    for (int i = PACK - 1; i >= 0; i--) {
        const bool is_as_good = !beats(OPERATION, winner.value, pack_number(TYPE, &loaded, i));
        place = is_as_good ? winner.place + i : place;
    }
    return place > taken->skipped ? place : taken->skipped;
}

// For lane 0.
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
        BARRIER();
    }
}

KERNEL reduce(MEMORY(input), MEMORY(output), MEMORY(earlier_places), MEMORY(places),
              line_parameters given)
{
    SHARED number team_values[WAYS * THREADS];
    SHARED int team_places[SEARCH ? WAYS * THREADS : 1];
    const seat mine = take_seat(&given, GROUP_INDEX);
    const line *taken = &mine.taken;
    finding found[WAYS];
    reduce_in_thread(&given, &mine, VIEW(void, input), found);
    reduce_in_team(given.lanes, &mine, team_values, team_places, found);
    if (mine.lane > 0 || !taken->exists) {
        return;
    }

    number results[WAYS];
    UNROLLED
    for (int way = 0; way < WAYS; way++) {
        results[way] = finished(found[way].value, given.divisor);
        if (SEARCH) {
            const int place = ALONG ? place_in_pack(&given, taken, found[0], VIEW(void, input))
                                    : found[way].place;
            VIEW(i64, places)
            [taken->total + way] =
                given.has_earlier && taken->count > 0
                    ? VIEW(i64, earlier_places)[dense_offset(&given, taken, place) + way]
                    : taken->first + place;
        }
    }
    if (SEARCH && given.chunks == 1) {
        return;
    }
    const pack stored = pack_of_numbers(RESULT, WAYS, results);
    if (ALONG) {
        store_pack(RESULT, 1, VIEW(void, output), taken->total, &stored);
    } else {
        deliver(&given, taken, 0, &stored, VIEW(void, output), taken->total);
    }
}

// A scan by OPERATION. A team goes down its line a tile at a time, with TURNS packs in each thread.
// It starts from a carry that earlier passes have left; or, if CHAINED, its line is one tile, and
// it learns the carry from the other groups.
#include "ops/reductions/chain.h"
#include "ops/reductions/scan_lanes.h"
#include "ops/reductions/teams.h"

// A way is a run of elements that follow each other on the axis, and that one thread holds.
#define WAYS (ALONG ? TURNS : PACK)
#define WAY(turn, element) (ALONG ? (turn) : (element))
#define COLUMNS (ALONG ? 1 : PACK)

// In the tile. Either way, neighbouring threads touch neighbouring memory.
FUNCTION int place_of(const line_parameters *given, const seat *mine, int turn)
{
    return ALONG ? (turn * given->lanes + mine->lane) * PACK : mine->lane * TURNS + turn;
}

// Gives what comes before each way in the tile, and the tile's total for each column.
FUNCTION void scan_tile(const line_parameters *given, const seat *mine, const pack *tile,
                        SHARED_POINTER number *scratch, number *before, number *totals)
{
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        UNROLLED
        for (int i = 0; i < PACK; i++) {
            const number value = pack_number(TYPE, &tile[turn], i);
            const bool is_first = (ALONG ? i : turn) == 0;
            before[WAY(turn, i)] =
                is_first ? value : combine(OPERATION, before[WAY(turn, i)], value);
        }
    }
    scan_lanes(given->lanes, mine->lane, mine->width, WAYS, before, scratch);
    UNROLLED
    for (int way = 0; way < WAYS; way++) {
        const int own = way * THREADS + THREAD_INDEX;
        const number total = scratch[own + (given->lanes - 1 - mine->lane) * mine->width];
        before[way] = mine->lane > 0 ? scratch[own - mine->width] : IDENTITY;
        if (ALONG && way > 0) {
            before[way] = combine(OPERATION, totals[0], before[way]);
            totals[0] = combine(OPERATION, totals[0], total);
        } else {
            totals[way] = total;
        }
    }
}

FUNCTION void write_tile(const line_parameters *given, const seat *mine, const pack *tile,
                         int start, number *running, GLOBAL void *output)
{
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        number results[PACK];
        UNROLLED
        for (int i = 0; i < PACK; i++) {
            const number before = running[WAY(turn, i)];
            running[WAY(turn, i)] = combine(OPERATION, before, pack_number(TYPE, &tile[turn], i));
            results[i] = given->is_exclusive ? before : running[WAY(turn, i)];
        }
        const int place = start + place_of(given, mine, turn);
        const i64 offset = dense_offset(given, &mine->taken, 0);
        deliver(given, output, offset + (ALONG ? place : place * given->inner),
                pack_extent(&mine->taken, place), results);
    }
}

KERNEL scan(MEMORY(input), MEMORY(output), MEMORY(earlier), line_parameters given)
{
    SHARED number scratch[WAYS * THREADS];
#if CHAINED
    given.lanes = THREADS;
    given.group_lines = 1;
    given.chunk_length = THREADS * TURNS * PACK;
    const seat mine = take_seat(&given, take_ticket(VIEW(u64, earlier)));
#else
    const seat mine = take_seat(&given, GROUP_INDEX);
#endif
    number carries[COLUMNS];
    UNROLLED
    for (int i = 0; i < COLUMNS; i++) {
        const bool has_carry = !CHAINED && given.has_earlier && mine.taken.count > 0;
        carries[i] = has_carry ? VIEW(number, earlier)[mine.taken.total + i] : IDENTITY;
    }

    const int tile_length = given.lanes * TURNS * (ALONG ? PACK : 1);
    for (int start = 0; start < given.chunk_length; start += tile_length) {
        pack tile[TURNS];
        UNROLLED
        for (int turn = 0; turn < TURNS; turn++) {
            const int place = start + place_of(&given, &mine, turn);
            tile[turn] = fetch(&given, &mine.taken, VIEW(void, input), place);
        }
        number before[WAYS];
        number totals[WAYS];
        scan_tile(&given, &mine, tile, scratch, before, totals);
#if CHAINED
        carries[0] = total_before(VIEW(u64, earlier), mine.taken.outer, given.chunks,
                                  mine.taken.chunk, totals[0]);
#endif
        UNROLLED
        for (int way = 0; way < WAYS; way++) {
            before[way] = combine(OPERATION, carries[ALONG ? 0 : way], before[way]);
        }
        write_tile(&given, &mine, tile, start, before, VIEW(void, output));
        UNROLLED
        for (int i = 0; i < COLUMNS; i++) {
            carries[i] = combine(OPERATION, carries[i], totals[i]);
        }
    }
}

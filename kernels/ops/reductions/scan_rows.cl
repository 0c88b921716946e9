// A scan by OPERATION along rows, of which a team of LANES threads takes one tile. The carry comes
// from earlier passes or, if CHAINED, from the other groups. The tiles lie in shared memory: so
// they travel in coalesced packs, a thread can take TURNS packs that follow each other, and a group
// that waits holds few registers.
#define ALONG 1

#include "ops/reductions/chain.h"
#include "ops/reductions/scan_lanes.h"
#include "ops/reductions/teams.h"

#define TEAM_PACKS (LANES * TURNS)

// Neither neighbouring packs nor packs that are TURNS apart meet in the same banks.
#define SLOT(index) ((index) ^ (index) / 8 % 8)

FUNCTION pack read_slot(SHARED_POINTER const uint4 *slot)
{
    const uint4 quad = *slot;
    const pack held = {{quad.x, quad.y, quad.z, quad.w}};
    return held;
}

FUNCTION void write_slot(int type, const pack *held, SHARED_POINTER uint4 *slot)
{
    const int bytes = PACK * type_size(type);
    uint4 quad;
    quad.x = held->words[0];
    quad.y = bytes > 4 ? held->words[1] : 0;
    quad.z = bytes > 8 ? held->words[2] : 0;
    quad.w = bytes > 8 ? held->words[3] : 0;
    *slot = quad;
}

// The line that a group's pack belongs to.
FUNCTION line line_of(const line_parameters *given, i64 group, u32 index)
{
    return find_line(given, group * (THREADS / LANES) + (LANES == THREADS ? 0 : index / TEAM_PACKS),
                     true, PACK);
}

FUNCTION void load_tiles(const line_parameters *given, i64 group, GLOBAL const char *input,
                         SHARED_POINTER uint4 *slots)
{
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        const u32 index = turn * THREADS + THREAD_INDEX;
        const line taken = line_of(given, group, index);
        const int place = index % TEAM_PACKS * PACK;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
        if (PACK * type_size(TYPE) == 16 && is_whole(given, &taken, place)) {
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                             (u32)__cvta_generic_to_shared(slots + SLOT(index))),
                         "l"(input + (taken.source + place) * type_size(TYPE)));
            continue;
        }
#endif
        const pack loaded = fetch(given, &taken, place, input);
        write_slot(TYPE, &loaded, slots + SLOT(index));
    }
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    BARRIER();
}

FUNCTION void store_tiles(const line_parameters *given, i64 group,
                          SHARED_POINTER const uint4 *slots, GLOBAL void *output)
{
    BARRIER();
    for (int turn = 0; turn < TURNS; turn++) {
        const u32 index = turn * THREADS + THREAD_INDEX;
        const line taken = line_of(given, group, index);
        const int place = index % TEAM_PACKS * PACK;
        const pack results = read_slot(slots + SLOT(index));
        deliver(given, &taken, place, &results, output, dense_offset(given, &taken, 0) + place);
    }
}

CHAIN_KERNEL scan_rows(MEMORY(input), MEMORY(output), MEMORY(earlier), line_parameters given)
{
    SHARED uint4 slots[THREADS * TURNS];
    SHARED number ends[THREADS];
    // As constants, these spare each pack some arithmetic.
    given.inner = given.stride = 1;
    given.chunks = LANES < THREADS ? 1 : given.chunks;
    given.skew = RAGGED ? given.skew : 0;
#if CHAINED
    const i64 group = take_ticket(VIEW(u64, earlier));
#else
    const i64 group = GROUP_INDEX;
#endif
    load_tiles(&given, group, VIEW(char, input), slots);

    const u32 first = THREAD_INDEX * TURNS;
    const int lane = THREAD_INDEX % LANES;
    number total = IDENTITY;
    for (int turn = 0; turn < TURNS; turn++) {
        const pack held = read_slot(slots + SLOT(first + turn));
        total = combine(OPERATION, total, pack_total(&held));
    }
    scan_lanes(LANES, lane, 1, 1, &total, ends);

    const line taken = line_of(&given, group, first);
#if CHAINED
    const number carry =
        total_before(VIEW(u64, earlier), taken.outer, given.chunks, taken.chunk, ends[THREADS - 1]);
#else
    const number carry = given.has_earlier ? VIEW(number, earlier)[taken.total] : IDENTITY;
#endif
    // The tile's own total is kept apart from the carry, which would round it at every step.
    number in_tile = lane > 0 ? ends[THREAD_INDEX - 1] : IDENTITY;
    for (int turn = 0; turn < TURNS; turn++) {
        const pack held = read_slot(slots + SLOT(first + turn));
        number running = combine(OPERATION, carry, in_tile);
        const pack results = scan_pack(given.is_exclusive, &held, &running);
        write_slot(RESULT, &results, slots + SLOT(first + turn));
        in_tile = combine(OPERATION, in_tile, pack_total(&held));
    }
    store_tiles(&given, group, slots, VIEW(void, output));
}

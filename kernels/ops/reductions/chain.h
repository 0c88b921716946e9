// Lets the groups of one CUDA launch learn the total of all tiles before their own.
//
// Each tile posts its total. The last of each 32 tiles also posts theirs, on the next level, and so
// on up. What lies before a tile is then at most 31 posts a level, as the digits of its number say.
// So the order of the additions is fixed, their tree is shallow, and no wait runs down a long
// queue. Tiles are taken by ticket, so that a group waits only for groups that are running already.
#ifndef OPS_REDUCTIONS_CHAIN_H
#define OPS_REDUCTIONS_CHAIN_H

#include "prelude.h"

// The board starts as zeros: the tickets' counter, and then each row's posts, level by level.
// A word holds half of a 64-bit value beside a mark, so no fence is needed between the two.
// A post has a 32-byte sector of the cache to itself, as others are polled while it is written.
enum { BOARD_HEAD_WORDS = 32, POST_WORDS = 4, NAP_NANOSECONDS = 100 };

FUNCTION i64 board_row_words(i64 tiles)
{
    return (tiles + tiles / 16) * POST_WORDS;
}

#if !defined(CHAINED) || !CHAINED
#define CHAIN_KERNEL KERNEL
#else

// A wait takes microseconds, so the registers must leave room for other groups to load meanwhile.
#define CHAIN_KERNEL                                                                               \
    extern "C" __global__ void __launch_bounds__(THREADS, __CUDA_ARCH__ < 800 ? 4 : 6)

#include "ops/reductions/combine.h"

FUNCTION i64 take_ticket(u64 *board)
{
    SHARED u32 ticket;
    if (THREAD_INDEX == 0) {
        ticket = atomic_add_u32((u32 *)board, 1U);
    }
    BARRIER();
    return ticket;
}

// An atomic reaches the waiting groups sooner than a store does.
FUNCTION void post(u64 *words, number value)
{
    const u64 bits = to_bits(NUMBER, value);
    UNROLLED
    for (int i = 0; i < (int)sizeof(number) / 4; i++) {
        atomicExch(words + i, (u64)1 << 32 | (u32)(bits >> 32 * i));
    }
}

FUNCTION number await_post(const volatile u64 *words)
{
    for (;;) {
        const u64 low = words[0];
        u64 high = low;
        if (sizeof(number) == 8) {
            high = words[1];
        }
        if ((low & high) >> 32) {
            return to_number(NUMBER, high << 32 | (u32)low);
        }
        __nanosleep(NAP_NANOSECONDS);
    }
}

// The whole group calls it, once. Each warp takes a level.
FUNCTION number total_before(u64 *board, i64 row, i64 tiles, i64 tile, number total)
{
    SHARED number levels[THREADS / 32];
    const int level = THREAD_INDEX / 32;
    const int lane = THREAD_INDEX % 32;
    u64 *posts = board + BOARD_HEAD_WORDS + row * board_row_words(tiles);
    if (THREAD_INDEX == 0) {
        post(posts + tile * POST_WORDS, total);
    }
    for (int lower = 0; lower < level; lower++) {
        posts += (tiles >> 5 * lower) * POST_WORDS;
    }

    const i64 own = tile >> 5 * level;
    number before = identity(OPERATION, NUMBER);
    if (lane < own % 32) {
        before = await_post(posts + (own - own % 32 + lane) * POST_WORDS);
    }
    for (int distance = 1; distance < 32; distance *= 2) {
        before = combine(OPERATION, before, __shfl_down_sync(0xffffffff, before, distance));
    }
    if (lane == 0) {
        levels[level] = before;
        if (((tile + 1) & (((i64)32 << 5 * level) - 1)) == 0) {
            const number last = level == 0 ? total : await_post(posts + own * POST_WORDS);
            post(posts + ((tiles >> 5 * level) + own / 32) * POST_WORDS,
                 combine(OPERATION, before, last));
        }
    }
    BARRIER();

    before = levels[0];
    UNROLLED
    for (int higher = 1; higher < THREADS / 32; higher++) {
        before = combine(OPERATION, levels[higher], before);
    }
    return before;
}

#endif

#endif

#include "ops/indexing/sort.h"

#ifdef __CUDACC_RTC__
#define popcount __popc
#endif

enum { WORD_BITS = 32, WORDS = THREADS / WORD_BITS };

KERNEL count_digits(MEMORY(entries), MEMORY(counts), sort_pass pass)
{
    SHARED u32 tally[DIGITS];
    tally[THREAD_INDEX] = tally[THREADS + THREAD_INDEX] = 0;
    BARRIER();
    const i64 end = stretch_end(&pass, GROUP_INDEX);
#pragma unroll 4
    for (i64 i = GROUP_INDEX * pass.stretch + THREAD_INDEX; i < end; i += THREADS) {
        atomic_add_u32(&tally[digit_of(&pass, VIEW(u64, entries)[i])], 1U);
    }
    BARRIER();
    for (u32 digit = THREAD_INDEX; digit < DIGITS; digit += THREADS) {
        VIEW(u32, counts)[GROUP_INDEX * DIGITS + digit] = tally[digit];
    }
}

// Where this group's first entry with each digit goes. A thread takes two digits. If the stretches
// are few, every group adds up their counts for itself, which is quicker than another launch.
FUNCTION void find_places(const sort_pass *pass, GLOBAL const uint2 *counts,
                          SHARED_POINTER u32 *totals, SHARED_POINTER u32 *places)
{
    u32 all[2] = {0, 0};
    u32 earlier[2] = {0, 0};
    if (pass->counts_run && GROUP_INDEX > 0) {
        const uint2 pair = counts[(GROUP_INDEX - 1) * THREADS + THREAD_INDEX];
        earlier[0] = pair.x;
        earlier[1] = pair.y;
    }
#pragma unroll 8
    for (i64 group = pass->counts_run ? pass->stretches - 1 : 0; group < pass->stretches; group++) {
        const uint2 pair = counts[group * THREADS + THREAD_INDEX];
        all[0] += pair.x;
        all[1] += pair.y;
        earlier[0] += group < GROUP_INDEX ? pair.x : 0;
        earlier[1] += group < GROUP_INDEX ? pair.y : 0;
    }
    u32 below = 0;
    for (u32 distance = 1; distance < THREADS; distance *= 2) {
        totals[THREAD_INDEX] = below + all[0] + all[1];
        BARRIER();
        below += THREAD_INDEX >= distance ? totals[THREAD_INDEX - distance] : 0;
        BARRIER();
    }
    places[2 * THREAD_INDEX] = below + earlier[0];
    places[2 * THREAD_INDEX + 1] = below + all[0] + earlier[1];
}

// In each round a thread sets its bit in the set of those that hold its digit. The bits below its
// own are then its rank among them.
KERNEL place_by_digit(MEMORY(entries), MEMORY(counts), MEMORY(sorted), sort_pass pass)
{
    SHARED u32 totals[THREADS];
    SHARED u32 places[DIGITS];
    SHARED u32 holders[WORDS][DIGITS];
    const u32 own_word = THREAD_INDEX / WORD_BITS;
    const u32 own_bit = 1U << THREAD_INDEX % WORD_BITS;
    for (u32 digit = THREAD_INDEX % WORD_BITS; digit < DIGITS; digit += WORD_BITS) {
        holders[own_word][digit] = 0;
    }
    const i64 start = GROUP_INDEX * pass.stretch;
    const i64 end = stretch_end(&pass, GROUP_INDEX);
    u64 next = VIEW(u64, entries)[min(start + THREAD_INDEX, end - 1)];
    find_places(&pass, VIEW(uint2, counts), totals, places);

    for (i64 round = start; round < end; round += THREADS) {
        const u64 entry = next;
        next = VIEW(u64, entries)[min(round + THREADS + THREAD_INDEX, end - 1)];
        const bool has_entry = round + THREAD_INDEX < end;
        const u32 digit = digit_of(&pass, entry);
        atomic_add_u32(&holders[own_word][digit], has_entry ? own_bit : 0);
        BARRIER();
        u32 place = places[digit];
        u32 after = place;
        UNROLLED
        for (u32 word = 0; word < WORDS; word++) {
            const u32 bits = holders[word][digit];
            place += popcount(word < own_word ? bits : word == own_word ? bits & (own_bit - 1) : 0);
            after += popcount(bits);
        }
        if (has_entry) {
            VIEW(u64, sorted)[place] = entry;
        }
        BARRIER();
        // All holders of a digit write the same.
        holders[own_word][digit] = 0;
        places[digit] = after;
        BARRIER();
    }
}

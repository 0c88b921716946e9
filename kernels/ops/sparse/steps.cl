// For CUDA alone. Values have VALUE_SIZE bytes.
#include "ops/sparse/steps.h"

// A warp reads its 32 words' elements together. `marks_before` gets each word's own count for now.
FUNCTION void mark_word(const step_parameters *given, i64 word)
{
    const int lane = THREAD_INDEX % MARK_BITS;
    bool marked[MARK_BITS];
    UNROLLED
    for (int other = 0; other < MARK_BITS; other++) {
        marked[other] = is_marked(given, VALUE_SIZE, (word - lane + other) * MARK_BITS + lane);
    }
    u32 marks = 0;
    UNROLLED
    for (int other = 0; other < MARK_BITS; other++) {
        const u32 voted = __ballot_sync(0xffffffff, marked[other]);
        marks = other == lane ? voted : marks;
    }
    given->marks[word] = marks;
    given->marks_before[word] = count_ones(marks);
}

#define STEP_KERNEL(step)                                                                          \
    KERNEL sparse_##step(step_parameters given)                                                    \
    {                                                                                              \
        const i64 i = GROUP_INDEX * THREADS + THREAD_INDEX;                                        \
        given.value_size = VALUE_SIZE;                                                             \
        if (i < given.threads) {                                                                   \
            step(&given, i);                                                                       \
        }                                                                                          \
    }

SPARSE_STEPS(STEP_KERNEL)

// Matrices as NVIDIA's tensor cores take them, from sm_80 on.
//
// A warp holds 16 rows in registers. Each four lanes, a quad, have two rows that are 8 apart, and
// each lane has a pair of every 8 columns. So a thread's pair i is in its row i % 2, and among the
// columns from i / 2 * 8. Sums in fp32 lie just as 16-bit factors do, so one product feeds the
// next.
#ifndef OPS_ATTENTION_FRAGMENTS_H
#define OPS_ATTENTION_FRAGMENTS_H

#include "ops/pack.h"
#include "wgmma.h"

#define EACH(index, count)                                                                         \
    UNROLLED                                                                                       \
    for (int index = 0; index < (count); index++)
#define LANE ((int)THREAD_INDEX % 32)
#define ALL_LANES 0xffffffff

// The width, with zeros added.
enum { PADDED = WIDTH <= 32 ? 32 : WIDTH <= 64 ? 64 : 128 };

// Of a matrix in device memory, from some row on.
struct rows {
    u16 *first;
    i64 stride;
    int count;
};

// Those of the group's rows that start with this thread's first.
FUNCTION rows from_own_row(rows all)
{
    const int skipped = THREAD_INDEX / 32 * 16 + LANE / 4;
    return {all.first + skipped * all.stride, all.stride, all.count - skipped};
}

template <int columns> struct factors {
    u32 pairs[columns / 4];
};

template <int columns> struct sums {
    float at[columns / 2];
};

template <int columns> FUNCTION factors<columns> rounded(const sums<columns> &exact)
{
    factors<columns> result;
    EACH(i, columns / 4) {
        result.pairs[i] = two_halves(TYPE, exact.at[2 * i], exact.at[2 * i + 1]);
    }
    return result;
}

FUNCTION float quad_sum(float value)
{
    value += __shfl_xor_sync(ALL_LANES, value, 1);
    return value + __shfl_xor_sync(ALL_LANES, value, 2);
}

FUNCTION float quad_greatest(float value)
{
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 1));
    return fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

#if TYPE == BF16
#define FACTOR_TYPES ".bf16.bf16"
#else
#define FACTOR_TYPES ".f16.f16"
#endif

// ---- Between registers and device memory. A lane moves 16 bytes, and the quad then trades pairs.

FUNCTION void quad_transpose(u32 *words)
{
    EACH(turn, 4) {
        const int distance = 1 + turn / 2;
        u32 &low = words[turn % 2 * 2 / distance];
        u32 &high = (&low)[distance];
        const bool is_upper = LANE & distance;
        const u32 got = __shfl_xor_sync(ALL_LANES, is_upper ? low : high, distance);
        low = is_upper ? got : low;
        high = is_upper ? high : got;
    }
}

// A lane's pack number `i`, which is in its row i % 2.
FUNCTION pack load_part(rows all, int i)
{
    const rows source = from_own_row(all);
    const int column = i / 2 * 32 + LANE % 4 * 8;
    const bool is_there = i % 2 * 8 < source.count && column < WIDTH;
    return is_there ? load_pack(TYPE, 8, source.first, i % 2 * 8 * source.stride + column) : pack{};
}

FUNCTION void store_rows(rows all, const factors<PADDED> &stored)
{
    const rows target = from_own_row(all);
    EACH(i, PADDED / 16) {
        pack part;
        EACH(j, 4) {
            part.words[j] = stored.pairs[i / 2 * 8 + 2 * j + i % 2];
        }
        quad_transpose(part.words);
        const int column = i / 2 * 32 + LANE % 4 * 8;
        if (i % 2 * 8 < target.count && column < WIDTH) {
            store_pack(TYPE, 8, target.first, i % 2 * 8 * target.stride + column, &part);
        }
    }
}

// ---- Tiles, in blocks of 64 columns

template <int height> struct __align__(1024) tile
{
    u16 blocks[(PADDED + 63) / 64][height][64];
};

// Of the eight elements from column 8 * `eight` on. They are permuted, to spread over the banks.
template <int height> FUNCTION u32 address_in(const tile<height> &held, u32 row, u32 eight)
{
    return shared_address(&held) + (eight / 8 * height + row) * 128 + (eight ^ row) % 8 * 16;
}

// In the background. What is not there comes as zeros.
template <int bytes> FUNCTION void copy_start(u32 target, const void *source, bool is_there)
{
    if (bytes == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                     "r"(is_there ? 16 : 0));
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(source),
                     "n"(bytes), "r"(is_there ? bytes : 0));
    }
}

// By the whole group. `is_whole` promises that the source has enough rows.
template <bool is_whole, int height>
FUNCTION void tile_start(const tile<height> &target, rows source)
{
    enum { AT_ONCE = THREADS / (PADDED / 8) };
    const int row = THREAD_INDEX / (PADDED / 8);
    const int eight = THREAD_INDEX % (PADDED / 8);
    const u32 start = address_in(target, row, eight);
    const u16 *from = source.first + row * source.stride + 8 * eight;
    EACH(i, height / AT_ONCE) {
        const bool is_there = 8 * eight < WIDTH && (is_whole || i * AT_ONCE + row < source.count);
        copy_start<16>(start + i * AT_ONCE * 128, from, is_there);
        from += AT_ONCE * source.stride;
    }
}

// Until the whole group's copies have arrived.
FUNCTION void copies_wait(void)
{
    asm volatile("cp.async.wait_all;" ::: "memory");
    if (WGMMA) {
        publish_writes();
    }
    BARRIER();
}

#endif

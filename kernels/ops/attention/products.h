// The two products of attention on tensor cores, once for Hopper and once for the GPUs without
// WGMMA. A product may run in the background, until products_wait().
//
//   keep_rows(rows, room)             readies the group's own rows, by the next copies_wait()
//   multiply_rows(own, swept, sums)   sums = own swept'
//   add_rows(factors, swept, sums)    sums += factors swept
#ifndef OPS_ATTENTION_PRODUCTS_H
#define OPS_ATTENTION_PRODUCTS_H

#include "ops/attention/fragments.h"

enum { WIDTH_STEPS = (WIDTH + 15) / 16 }; // An instruction adds 16 terms.

#if WGMMA

// Four warps multiply their 64 rows together. They could take the own rows from registers too, but
// ptxas 13.0 then overwrites those, though the loop's next turn needs them.
typedef tile<OWN> room_for_rows;
typedef u32 kept_rows; // The address of those 64.

FUNCTION kept_rows keep_rows(rows source, const room_for_rows &room)
{
    tile_start<false>(room, source);
    return shared_address(&room) + (OWN > 64 ? warp_wide(THREAD_INDEX / 128) * 64 * 128 : 0);
}

// Keeps the compiler from moving its own use of the sums across this place.
template <int columns> FUNCTION void pin(sums<columns> &pinned)
{
    EACH(i, columns / 2) {
        asm volatile("" : "+f"(pinned.at[i])::"memory");
    }
}

// `adds` and `inputs` are text: whether the old sums count, and the operands that follow them.
// clang-format off
#define THIRTY_TWO(at) SIXTEEN(at), SIXTEEN(at + 16)
#define MULTIPLY(columns, used, constrain, adds, inputs, ...)                                      \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0;\n"                             \
                 "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32" FACTOR_TYPES               \
                 " {" used "}, " inputs "; }" : constrain(result.at) : __VA_ARGS__)
// clang-format on

FUNCTION void multiply_rows(kept_rows own, const tile<SWEPT> &swept, sums<SWEPT> &result)
{
    products_begin();
    EACH(step, WIDTH_STEPS) {
        const u64 left = describe_operand(own, 0, step / 4 * OWN * 128 + step % 4 * 32);
        const u64 right =
            describe_operand(shared_address(&swept), 0, step / 4 * SWEPT * 128 + step % 4 * 32);
#define TILES "l"(left), "l"(right), "r"(step)
#if SWEPT == 64
        MULTIPLY(64, SUMS_1, THIRTY_TWO, "%34", "%32, %33, adds, 1, 1, 0, 0", TILES);
#else
        MULTIPLY(128, SUMS_2, SIXTY_FOUR, "%66", "%64, %65, adds, 1, 1, 0, 0", TILES);
#endif
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

FUNCTION void add_rows(factors<SWEPT> weights, const tile<SWEPT> &swept, sums<PADDED> &result)
{
    // Both must be final before the products begin.
    EACH(i, SWEPT / 4) {
        asm volatile("" : "+r"(weights.pairs[i])::"memory");
    }
    pin(result);
    products_begin();
    EACH(step, SWEPT / 16) {
        const u32 *left = weights.pairs + 4 * step;
        const u64 right = describe_operand(shared_address(&swept), SWEPT * 128, step * 16 * 128);
#define FACTORS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right)
#if WIDTH <= 32
        MULTIPLY(32, SUMS_HALF, SIXTEEN, "1", "{%16, %17, %18, %19}, %20, adds, 1, 1, 1", FACTORS);
#elif WIDTH <= 64
        MULTIPLY(64, SUMS_1, THIRTY_TWO, "1", "{%32, %33, %34, %35}, %36, adds, 1, 1, 1", FACTORS);
#else
        MULTIPLY(128, SUMS_2, SIXTY_FOUR, "1", "{%64, %65, %66, %67}, %68, adds, 1, 1, 1", FACTORS);
#endif
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until the products are done, but for the newest few. Then `result` may be used.
template <int pending, int columns> FUNCTION void products_wait(sums<columns> &result)
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
    pin(result);
}

#else

// Each warp multiplies alone, and at once. Its own rows stay in registers, as these GPUs let a
// group declare only 48 KiB.
struct room_for_rows {
};
typedef factors<PADDED> kept_rows;

FUNCTION kept_rows keep_rows(rows source, const room_for_rows &)
{
    kept_rows kept;
    EACH(i, PADDED / 16) {
        pack part = load_part(source, i);
        quad_transpose(part.words);
        EACH(j, 4) {
            kept.pairs[i / 2 * 8 + 2 * j + i % 2] = part.words[j];
        }
    }
    return kept;
}

#define LOAD_QUARTERS(how, right, address)                                                         \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];"         \
                 : "=r"(right[0]), "=r"(right[1]), "=r"(right[2]), "=r"(right[3])                  \
                 : "r"(address))

// All three are 16 by 16.
FUNCTION void add_product(const u32 *left, const u32 *right, float *result)
{
    EACH(i, 2) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32" FACTOR_TYPES ".f32"
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : FOUR(result + 4 * i)
            : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[2 * i]),
              "r"(right[2 * i + 1]));
    }
}

FUNCTION void multiply_rows(const kept_rows &own, const tile<SWEPT> &swept, sums<SWEPT> &result)
{
    result = {};
    EACH(step, WIDTH_STEPS) {
        const u32 start = address_in(swept, LANE / 16 * 8 + LANE % 8, 2 * step + LANE / 8 % 2);
        EACH(i, SWEPT / 16) {
            u32 right[4];
            LOAD_QUARTERS("", right, start + i * 16 * 128);
            add_product(own.pairs + 4 * step, right, result.at + 8 * i);
        }
    }
}

FUNCTION void add_rows(factors<SWEPT> weights, const tile<SWEPT> &swept, sums<PADDED> &result)
{
    EACH(step, SWEPT / 16) {
        EACH(i, WIDTH_STEPS) {
            const u32 start = address_in(swept, LANE % 16, 2 * i + LANE / 16);
            u32 right[4];
            LOAD_QUARTERS(".trans", right, start + step * 16 * 128);
            add_product(weights.pairs + 4 * step, right, result.at + 8 * i);
        }
    }
}

template <int pending, int columns> FUNCTION void products_wait(sums<columns> &)
{
}

#endif

#endif

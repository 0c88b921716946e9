// The instructions of NVIDIA's Hopper GPUs (sm_90a) that triangle.cl is made of. A team is four
// warps, which PTX calls a warpgroup. Shared memory is addressed by 32-bit numbers.
#include "muon/triangle.h"
#include "wgmma.h"

// True for one thread of the warp, and always the same.
FUNCTION bool is_elected(void)
{
    u32 result;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(result));
    return result;
}

// ---- Signals: barriers in shared memory, which count threads and bytes.

FUNCTION void signal_start(u64 *signal, u32 arrivals)
{
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(signal)), "r"(arrivals));
}

FUNCTION void signal_arrive(u64 *signal)
{
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(signal)) : "memory");
}

FUNCTION void signal_arrive_and_expect(u64 *signal, u32 bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(signal)),
                 "r"(bytes)
                 : "memory");
}

// Until the signal's round of this parity is over.
FUNCTION void signal_wait(u64 *signal, u32 parity)
{
    asm volatile("{ .reg .pred over;\n"
                 "again: mbarrier.try_wait.parity.shared.b64 over, [%0], %1;\n"
                 "@!over bra again; }" ::"r"(shared_address(signal)),
                 "r"(parity)
                 : "memory");
}

FUNCTION void team_barrier(u32 team)
{
    asm volatile("bar.sync %0, 128;" ::"r"(team + 1) : "memory");
}

// ---- The copy engine. It reads zeros beyond a matrix's edge, and writes nothing there.

typedef struct __align__(1024) block
{
    u16 elements[BLOCK_SIDE * BLOCK_SIDE];
}
block;

// Where the copy engine keeps eight elements of a row: it permutes them, to spread over the banks.
FUNCTION u32 address_in(const block *held, u32 row, u32 eighth)
{
    return shared_address(held) + row * 128 + (eighth ^ row % 8) * 16;
}

// Rows and columns count blocks.
FUNCTION void block_load(block *target, const tensor_map *map, int matrix, int row, int column,
                         u64 *signal)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(target)),
                 "l"(map), "r"(column * BLOCK_SIDE), "r"(row * BLOCK_SIDE), "r"(matrix),
                 "r"(shared_address(signal))
                 : "memory");
}

FUNCTION void block_store(const block *source, const tensor_map *map, int matrix, int row,
                          int column)
{
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];\n"
                 "cp.async.bulk.commit_group;" ::"r"(shared_address(source)),
                 "l"(map), "r"(column * BLOCK_SIDE), "r"(row * BLOCK_SIDE), "r"(matrix)
                 : "memory");
}

// Until this thread's stores have read their sources.
FUNCTION void wait_for_stores(void)
{
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// ---- A warp's 16 by 16 patch of fp16. A thread has a pair of values in each 8 by 8 quarter, as it
// has of the tensor cores' sums, and gives the address of one quarter's row.

FUNCTION void patch_load(u32 address, float values[8])
{
    u32 pairs[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
    UNROLLED
    for (int i = 0; i < 4; i++) {
        asm("{ .reg .f16 x, y; mov.b32 {x, y}, %2; cvt.f32.f16 %0, x; cvt.f32.f16 %1, y; }"
            : "=f"(values[2 * i]), "=f"(values[2 * i + 1])
            : "r"(pairs[i]));
    }
}

// As it is, and with each quarter transposed.
FUNCTION void patch_store_twice(const float values[8], u32 address, u32 transposed_address)
{
    u32 pairs[4];
    UNROLLED
    for (int i = 0; i < 4; i++) {
        asm("cvt.rn.f16x2.f32 %0, %2, %1;"
            : "=r"(pairs[i])
            : "f"(values[2 * i]), "f"(values[2 * i + 1]));
    }
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%2, %3, %4, %5};\n"
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%1], {%2, %3, %4, %5};" ::"r"(address),
        "r"(transposed_address), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
        : "memory");
}

// ---- The tensor cores

// Describes neighbouring blocks, from `depth` on in the dimension that is summed over. That runs
// along their rows; or if they are flipped, down their columns.
FUNCTION u64 operand_at(const block *first, bool is_flipped, u32 depth)
{
    return describe_operand(shared_address(first), sizeof(block), depth * (is_flipped ? 128 : 2));
}

// clang-format off
#define MULTIPLY(shape, used)                                                                      \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %130, 0;\n"                                 \
                 "wgmma.mma_async.sync.aligned." shape ".f32.f16.f16 {" used "},"                  \
                 " %128, %129, adds, 1, 1, %131, %132; }"                                          \
                 : SIXTY_FOUR(sums), SIXTY_FOUR(sums + 64)                                         \
                 : "l"(left), "l"(right), "r"((int)adds), "n"(flips_left), "n"(flips_right))
// clang-format on

// Starts a team's product of one block's rows with those of `width` blocks, 16 elements deep.
template <int width, int flips_left, int flips_right>
FUNCTION void product_start(float *sums, u64 left, u64 right, bool adds)
{
    if (width == 1) {
        MULTIPLY("m64n64k16", SUMS_1);
    } else if (width == 2) {
        MULTIPLY("m64n128k16", SUMS_2);
    } else if (width == 3) {
        MULTIPLY("m64n192k16", SUMS_3);
    } else {
        MULTIPLY("m64n256k16", SUMS_4);
    }
}

// Naming the sums keeps the compiler from reading them any sooner.
FUNCTION void products_finish(float *sums)
{
    asm volatile("wgmma.commit_group.sync.aligned;\n"
                 "wgmma.wait_group.sync.aligned 0;"
                 : SIXTY_FOUR(sums), SIXTY_FOUR(sums + 64)::"memory");
}

// A group turns one tile of TYPE around, in packs of PACK. The walk has DIMS dimensions.
#include "ops/elementwise/transpose.h"
#include "ops/pack.h"

#if TYPE == INT64
typedef u64 stored;
#elif TYPE == INT32
typedef u32 stored;
#elif TYPE == UINT16
typedef u16 stored;
#else
typedef u8 stored;
#endif

#define ROW_PACKS (TRANSPOSE_TILE / PACK)
#define TURNS (TRANSPOSE_TILE * ROW_PACKS / THREADS)

// A column's elements must lie in different banks. So a row is a word longer than the side or, if
// the tile alone fills the 32 KiB that OpenCL promises, is permuted.
#if TYPE == INT64 && defined(__OPENCL_VERSION__)
#define PITCH TRANSPOSE_TILE
#define HELD(row, column) held[row][(column) ^ (row)]
#else
#define PITCH (TRANSPOSE_TILE + (sizeof(stored) < 4 ? 4 / sizeof(stored) : 1))
#define HELD(row, column) held[row][column]
#endif

KERNEL transpose(MEMORY(source), MEMORY(target), map_parameters parameters)
{
    SHARED stored held[TRANSPOSE_TILE][PITCH];
    const tile own = find_tile(&parameters.places, DIMS, GROUP_INDEX);
    const int first = THREAD_INDEX % ROW_PACKS * PACK;

    pack loaded[TURNS];
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        const int row = (turn * THREADS + THREAD_INDEX) / ROW_PACKS;
        // Beyond the tile's edge its corner is read again, which keeps the loads free of branches.
        const bool is_inside = row < own.sides[0] && first < own.sides[1];
        const i64 within = is_inside ? row * parameters.places.strides[0][0] + first : 0;
        loaded[turn] = load_pack(TYPE, PACK, VIEW(void, source), own.source + within);
    }
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        const int row = (turn * THREADS + THREAD_INDEX) / ROW_PACKS;
        UNROLLED
        for (int i = 0; i < PACK; i++) {
            HELD(row, first + i) = (stored)pack_bits(TYPE, &loaded[turn], i);
        }
    }
    BARRIER();

    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        const int column = (turn * THREADS + THREAD_INDEX) / ROW_PACKS;
        pack turned;
        UNROLLED
        for (int i = 0; i < PACK; i++) {
            pack_set_bits(TYPE, &turned, i, HELD(first + i, column));
        }
        if (column < own.sides[1] && first < own.sides[0]) {
            const i64 within = column * parameters.places.strides[MAP_INPUTS][1] + first;
            store_pack(TYPE, PACK, VIEW(void, target), own.target + within, &turned);
        }
    }
}

// Products of fp16 matrices whose result is known to be symmetric, for Hopper GPUs alone. It
// computes the tiles of the upper triangle, which is half the work, and stores each one twice.
// With TRANSPOSED, the operands are stored with the summed dimension first.
//
// One group stays on each multiprocessor. Its loader takes tile after tile from a counter, and
// passes their operands through a ring of stages. Two teams multiply, each one row of blocks.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#include "muon/hopper.h"

enum { STAGES = 4, TEAM_THREADS = 128, PAIRS = BLOCK_SIDE * BLOCK_SIDE / 2 / TEAM_THREADS };

// In blocks. A width of 0 says that no tile is left.
typedef struct tile {
    int matrix, row, column, width;
} tile;

typedef struct shared_memory {
    block left[STAGES][TILE_HEIGHT];
    block right[STAGES][TILE_WIDTH];
    block outgoing[TILE_HEIGHT][2]; // A team's block of the result, and its mirror image.
    tile tiles[STAGES];             // The one that each stage belongs to.
    u64 filled[STAGES];
    u64 emptied[STAGES];
} shared_memory;

SHARED shared_memory shared;

// The loader and the teams each count their turns around the ring.

FUNCTION u32 wait_until_filled(u32 turn)
{
    signal_wait(&shared.filled[turn % STAGES], turn / STAGES % 2);
    return turn % STAGES;
}

FUNCTION void hand_back(u32 turn)
{
    if (THREAD_INDEX % 32 == 0) {
        signal_arrive(&shared.emptied[turn % STAGES]);
    }
}

// ---- The loader

// A row's tiles are as alike in width as they can be, since narrow ones wait for memory.
FUNCTION tile tile_at(const triangle_parameters *job, u32 index)
{
    int place = index % job->tiles_each;
    int row = 0;
    for (; place >= tiles_in_row(job->side, row); row += TILE_HEIGHT) {
        place -= tiles_in_row(job->side, row);
    }
    const int count = tiles_in_row(job->side, row);
    const int first = (job->side - row) * place / count;
    const int end = (job->side - row) * (place + 1) / count;
    return {(int)(index / job->tiles_each), row, row + first, end - first};
}

FUNCTION u32 claim_stage(u32 turn, tile at, int blocks)
{
    const u32 stage = turn % STAGES;
    signal_wait(&shared.emptied[stage], (turn / STAGES + 1) % 2);
    shared.tiles[stage] = at;
    signal_arrive_and_expect(&shared.filled[stage], blocks * sizeof(block));
    return stage;
}

FUNCTION void load_operand(block *target, const tensor_map *map, int matrix, int row, int step,
                           u32 stage)
{
    block_load(target, map, matrix, TRANSPOSED ? step : row, TRANSPOSED ? row : step,
               &shared.filled[stage]);
}

FUNCTION void fill_stage(const triangle_parameters *job, u32 turn, tile at, int step, int width)
{
    const u32 stage = claim_stage(turn, at, TILE_HEIGHT + width);
    for (int i = 0; i < TILE_HEIGHT; i++) {
        load_operand(&shared.left[stage][i], &job->left, at.matrix, at.row + i, step, stage);
    }
    for (int i = 0; i < width; i++) {
        load_operand(&shared.right[stage][i], &job->right, at.matrix, at.column + i, step, stage);
    }
}

FUNCTION void load_tiles(const triangle_parameters *job, u32 *counter)
{
    u32 turn = 0;
    for (u32 index = GROUP_INDEX; index < job->tiles;) {
        const tile at = tile_at(job, index);
        // There is one call for each tile, so the last leaves the counter at 0 for the next launch.
        index = gridDim.x + atomicInc(counter, job->tiles - 1);
        for (int step = 0; step < job->depth; step++) {
            fill_stage(job, turn++, at, step, at.width);
        }
        for (int i = 0; job->beta != 0 && i < at.width; i++) {
            fill_stage(job, turn++, at, at.column + i, 0);
        }
    }
    claim_stage(turn, {}, 0);
}

// ---- The teams

// A team's last results, which it stores while the tensor cores work on the next.
typedef struct backlog {
    tile at;
    u32 pairs[TILE_WIDTH * PAIRS];
} backlog;

// What this thread gives to load or store its warp's patch number `patch` of a block.
FUNCTION u32 patch_address(const block *held, int patch)
{
    const u32 warp = THREAD_INDEX / 32 % 4;
    return address_in(held, 16 * warp + THREAD_INDEX % 16, 2 * patch + THREAD_INDEX / 16 % 2);
}

FUNCTION u32 mirrored_patch_address(const block *held, int patch)
{
    const u32 warp = THREAD_INDEX / 32 % 4;
    const u32 row = 16 * patch + THREAD_INDEX / 16 % 2 * 8 + THREAD_INDEX % 8;
    return address_in(held, row, 2 * warp + THREAD_INDEX / 8 % 2);
}

FUNCTION void store_one_block(const triangle_parameters *job, u32 team, backlog *done)
{
    block *outgoing = shared.outgoing[team];
    const bool leads = THREAD_INDEX % TEAM_THREADS == 0;
    if (leads) {
        wait_for_stores();
    }
    team_barrier(team);
    UNROLLED
    for (int patch = 0; patch < 4; patch++) {
        PATCH_STORE("", patch_address(&outgoing[0], patch), done->pairs + 4 * patch);
        PATCH_STORE(".trans", mirrored_patch_address(&outgoing[1], patch), done->pairs + 4 * patch);
    }
    publish_writes();
    team_barrier(team);
    const tile at = done->at;
    if (leads && at.column >= at.row) {
        block_store(&outgoing[0], &job->result, at.matrix, at.row, at.column);
    }
    if (leads && at.column > at.row) {
        block_store(&outgoing[1], &job->result, at.matrix, at.column, at.row);
    }
    // Registers cannot be indexed, so the rest move up.
    UNROLLED
    for (int i = 0; i < (TILE_WIDTH - 1) * PAIRS; i++) {
        done->pairs[i] = done->pairs[i + PAIRS];
    }
    done->at.column++;
    done->at.width--;
}

FUNCTION void store_the_rest(const triangle_parameters *job, u32 team, backlog *done)
{
    while (done->at.width > 0) {
        store_one_block(job, team, done);
    }
}

// Adds up the products, and sets `done` to the results in their place.
template <int width>
FUNCTION void compute_tile(const triangle_parameters *job, u32 team, tile at, u32 *turn,
                           backlog *done)
{
    float sums[TILE_WIDTH * PAIRS * 2];
    for (int step = 0; step < job->depth; step++, ++*turn) {
        const u32 stage = wait_until_filled(*turn);
        products_begin();
        UNROLLED
        for (int depth = 0; depth < BLOCK_SIDE; depth += 16) {
            product_start<width>(sums, operand_at(&shared.left[stage][team], depth),
                                 operand_at(shared.right[stage], depth), step + depth > 0);
        }
        products_end();
        wait_for_earlier_products();
        if (step > 0) {
            hand_back(*turn - 1);
        }
        if (done->at.width > 0) {
            store_one_block(job, team, done);
        }
    }
    wait_for_products(sums);
    hand_back(*turn - 1);
    store_the_rest(job, team, done);

    // A thread's pair i of a block is in row `row + i % 2 * 8`, from column `column + i / 2 * 8`.
    const int row = THREAD_INDEX / 32 % 4 * 16 + THREAD_INDEX % 32 / 4;
    const int column = THREAD_INDEX % 4 * 2;
    UNROLLED
    for (int b = 0; b < width; b++) {
        u32 *pairs = done->pairs + b * PAIRS;
        float *own = sums + 2 * b * PAIRS;
        UNROLLED
        for (int i = 0; i < 2 * PAIRS; i++) {
            own[i] *= job->alpha;
        }
        if (job->beta != 0) {
            const block *added = &shared.left[wait_until_filled(*turn)][team];
            UNROLLED
            for (int patch = 0; patch < 4; patch++) {
                patch_load(patch_address(added, patch), pairs + 4 * patch);
            }
            UNROLLED
            for (int i = 0; i < PAIRS; i++) {
                own[2 * i] = fmaf(job->beta, unpack_pair(pairs[i]).x, own[2 * i]);
                own[2 * i + 1] = fmaf(job->beta, unpack_pair(pairs[i]).y, own[2 * i + 1]);
            }
            __syncwarp();
            hand_back((*turn)++);
        }
        if (b < TILE_HEIGHT && at.column + b == at.row) {
            UNROLLED
            for (int i = 0; i < 2 * PAIRS; i++) {
                own[i] += row + i / 2 % 2 * 8 == column + i / 4 * 8 + i % 2 ? job->diagonal : 0;
            }
        }
        UNROLLED
        for (int i = 0; i < PAIRS; i++) {
            pairs[i] = pack_pair({own[2 * i], own[2 * i + 1]});
        }
    }
    done->at = at;
}

FUNCTION void compute_tiles(const triangle_parameters *job, u32 team)
{
    backlog done = {};
    for (u32 turn = 0;;) {
        tile at = shared.tiles[wait_until_filled(turn)];
        at.row += team;
        if (at.width == 4) {
            compute_tile<4>(job, team, at, &turn, &done);
        } else if (at.width == 3) {
            compute_tile<3>(job, team, at, &turn, &done);
        } else if (at.width == 2) {
            compute_tile<2>(job, team, at, &turn, &done);
        } else if (at.width == 1) {
            compute_tile<1>(job, team, at, &turn, &done);
        } else {
            break;
        }
    }
    store_the_rest(job, team, &done);
    wait_for_stores();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    triangle(MEMORY(counter), const __grid_constant__ triangle_parameters job)
{
    if (THREAD_INDEX < STAGES) {
        signal_start(&shared.filled[THREAD_INDEX], 1);
        signal_start(&shared.emptied[THREAD_INDEX], TILE_HEIGHT * TEAM_THREADS / 32);
        publish_writes();
    }
    BARRIER();
    // The shuffle tells the compiler that a warp's threads agree.
    const u32 team = __shfl_sync(0xffffffff, THREAD_INDEX / TEAM_THREADS, 0);
    if (team == TILE_HEIGHT) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
        if (THREAD_INDEX % TEAM_THREADS == 0) {
            load_tiles(&job, VIEW(u32, counter));
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
        compute_tiles(&job, team);
    }
}

#endif

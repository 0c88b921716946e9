// Products of fp16 matrices whose result is known to be symmetric, for Hopper GPUs alone. It
// computes the blocks of the upper triangle, which is half the work, and mirrors them.
//
// One group stays on each multiprocessor. Its loader takes tile after tile from a counter, and
// passes their operands through a ring of stages. Each team multiplies one row of a tile's blocks.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#include "muon/hopper.h"

enum { STAGES = 4, SUMS = BLOCK_SIDE * BLOCK_SIDE / TEAM_THREADS };

// In blocks.
typedef struct tile {
    int matrix, row, column, width;
} tile;

typedef struct shared_memory {
    block left[STAGES][TILE_HEIGHT];
    block right[STAGES][TILE_WIDTH];
    block outgoing[TILE_HEIGHT][2]; // A team's block of the result, and its mirror image.
    tile tiles[STAGES];             // The one that each stage belongs to; after the last, zeros.
    u64 filled[STAGES];
    u64 emptied[STAGES];
} shared_memory;

SHARED shared_memory shared;

// On the diagonal of a matrix times itself, the left blocks are the first of the right ones.
FUNCTION bool needs_left(const triangle_parameters *job, tile at)
{
    return !job->is_one_operand || at.column != at.row;
}

// Whether an operand's blocks from `row` down are read from across the diagonal, in this step.
FUNCTION bool is_flipped(const triangle_parameters *job, int row, int step)
{
    return job->operand_storage == STORED_FOLDED ? step < row
                                                 : job->operand_storage == STORED_TRANSPOSED;
}

// ---- The loader. It and the teams each count their turns around the ring.

// A row's tiles are as alike in width as they can be, since narrow ones wait for memory.
FUNCTION tile tile_at(const triangle_parameters *job, u32 index)
{
    int place = index % job->tiles_each;
    int row = 0;
    for (; place >= tiles_in_row(job->side, row); row += TILE_HEIGHT) {
        place -= tiles_in_row(job->side, row);
    }
    const int count = tiles_in_row(job->side, row);
    const int first = job->side - (job->side - row) * (count - place) / count;
    const int end = job->side - (job->side - row) * (count - place - 1) / count;
    return {(int)(index / job->tiles_each), row, first, end - first};
}

template <int most>
FUNCTION void load_operand(block (&targets)[most], int count, const tensor_map *map, int matrix,
                           int row, int step, bool flips, u64 *signal)
{
    UNROLLED
    for (int i = 0; i < most; i++) {
        if (i < count) {
            block_load(&targets[i], map, matrix, flips ? step : row + i, flips ? row + i : step,
                       signal);
        }
    }
}

FUNCTION void fill_stage(const triangle_parameters *job, u32 turn, tile at, int step, int lefts,
                         int rights)
{
    const u32 stage = turn % STAGES;
    u64 *filled = &shared.filled[stage];
    signal_wait(&shared.emptied[stage], (turn / STAGES + 1) % 2);
    if (is_elected()) {
        shared.tiles[stage] = at;
        signal_arrive_and_expect(filled, (lefts + rights) * sizeof(block));
        load_operand(shared.left[stage], lefts, &job->left, at.matrix, at.row, step,
                     is_flipped(job, at.row, step), filled);
        load_operand(shared.right[stage], rights, &job->right, at.matrix, at.column, step,
                     is_flipped(job, at.column, step), filled);
    }
}

FUNCTION void load_tiles(const triangle_parameters *job, u32 *counter)
{
    u32 turn = 0;
    for (u32 index = GROUP_INDEX; index < job->tiles; index = warp_wide(index)) {
        const tile at = tile_at(job, index);
        const int height = min(TILE_HEIGHT, job->side - at.row);
        // There is one call for each tile, so the last leaves the counter at 0 for the next launch.
        if (THREAD_INDEX % 32 == 0) {
            index = gridDim.x + atomicInc(counter, job->tiles - 1);
        }
        for (int step = 0; step < job->depth; step++) {
            fill_stage(job, turn++, at, step, needs_left(job, at) ? height : 0, at.width);
        }
        // What beta multiplies takes a stage for each column of blocks.
        for (int i = 0; job->beta != 0 && i < at.width; i++) {
            fill_stage(job, turn++, at, at.column + i, height, 0);
        }
    }
    fill_stage(job, turn, {}, 0, 0, 0);
}

// ---- The teams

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

FUNCTION void pass_over(int stages, u32 *turn)
{
    for (int i = 0; i < stages; i++) {
        wait_until_filled(*turn);
        __syncwarp();
        hand_back((*turn)++);
    }
}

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

FUNCTION void add_block(float factor, const block *added, float *sums)
{
    UNROLLED
    for (int patch = 0; patch < 4; patch++) {
        float values[8];
        patch_load(patch_address(added, patch), values);
        UNROLLED
        for (int i = 0; i < 8; i++) {
            sums[8 * patch + i] = fmaf(factor, values[i], sums[8 * patch + i]);
        }
    }
}

FUNCTION void add_to_diagonal(float value, float *sums)
{
    const int first_row = THREAD_INDEX / 32 % 4 * 16 + THREAD_INDEX % 32 / 4;
    const int first_column = THREAD_INDEX % 4 * 2;
    UNROLLED
    for (int i = 0; i < SUMS; i++) {
        sums[i] += first_row + i / 2 % 2 * 8 == first_column + i / 4 * 8 + i % 2 ? value : 0;
    }
}

FUNCTION void store_block(const triangle_parameters *job, u32 team, const float *sums, int matrix,
                          int row, int column)
{
    block *outgoing = shared.outgoing[team];
    wait_for_stores();
    team_barrier(team);
    UNROLLED
    for (int patch = 0; patch < 4; patch++) {
        patch_store_twice(sums + 8 * patch, patch_address(&outgoing[0], patch),
                          mirrored_patch_address(&outgoing[1], patch));
    }
    publish_writes();
    team_barrier(team);
    if (THREAD_INDEX % TEAM_THREADS == 0) {
        block_store(&outgoing[0], &job->result, matrix, row, column);
        if (column != row && (!job->folds_result || column < row + TILE_WIDTH)) {
            block_store(&outgoing[1], &job->result, matrix, column, row);
        }
    }
}

template <int width, int flips_left, int flips_right>
FUNCTION void multiply_blocks(const block *left, const block *right, bool adds, float *sums)
{
    products_begin();
    UNROLLED
    for (int depth = 0; depth < BLOCK_SIDE; depth += 16) {
        product_start<width, flips_left, flips_right>(sums, operand_at(left, flips_left, depth),
                                                      operand_at(right, flips_right, depth),
                                                      adds || depth > 0);
    }
    // The other team keeps the tensor cores busy meanwhile.
    products_finish(sums);
}

// The team's row of the tile: its last `width` blocks.
template <int width>
FUNCTION void compute_row(const triangle_parameters *job, u32 team, tile at, u32 *turn)
{
    const int skipped = at.width - width;
    float sums[TILE_WIDTH * SUMS];
    for (int step = 0; step < job->depth; step++, ++*turn) {
        const u32 stage = wait_until_filled(*turn);
        const block *left = (needs_left(job, at) ? shared.left[stage] : shared.right[stage]) + team;
        const block *right = shared.right[stage] + skipped;
        if (is_flipped(job, at.row, step)) {
            multiply_blocks<width, true, true>(left, right, step > 0, sums);
        } else if (is_flipped(job, at.column, step)) {
            multiply_blocks<width, false, true>(left, right, step > 0, sums);
        } else {
            multiply_blocks<width, false, false>(left, right, step > 0, sums);
        }
        hand_back(*turn);
    }

    pass_over(job->beta != 0 ? skipped : 0, turn);
    UNROLLED
    for (int b = 0; b < width; b++) {
        float *own = sums + b * SUMS;
        UNROLLED
        for (int i = 0; i < SUMS; i++) {
            own[i] *= job->alpha;
        }
        if (job->beta != 0) {
            add_block(job->beta, &shared.left[wait_until_filled(*turn)][team], own);
            __syncwarp();
            hand_back((*turn)++);
        }
        const int column = at.column + skipped + b;
        if (b == 0 && column == at.row + team) {
            add_to_diagonal(job->diagonal, own);
        }
        store_block(job, team, own, at.matrix, at.row + team, column);
    }
}

FUNCTION void compute_tiles(const triangle_parameters *job, u32 team)
{
    for (u32 turn = 0;;) {
        const tile *next = &shared.tiles[wait_until_filled(turn)];
        const tile at = {warp_wide(next->matrix), warp_wide(next->row), warp_wide(next->column),
                         warp_wide(next->width)};
        // Blocks below the diagonal are left out.
        const int width = at.width - (at.column == at.row ? team : 0);
        if (at.width == 0) {
            break;
        } else if (width == 4) {
            compute_row<4>(job, team, at, &turn);
        } else if (width == 3) {
            compute_row<3>(job, team, at, &turn);
        } else if (width == 2) {
            compute_row<2>(job, team, at, &turn);
        } else if (width == 1) {
            compute_row<1>(job, team, at, &turn);
        } else {
            pass_over(job->depth + (job->beta != 0 ? at.width : 0), &turn);
        }
    }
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
    const u32 warp = warp_wide(THREAD_INDEX / 32);
    const u32 team = warp / 4;
    if (team == TILE_HEIGHT) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (warp % 4 == 0) {
            load_tiles(&job, VIEW(u32, counter));
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        compute_tiles(&job, team);
    }
}

#endif

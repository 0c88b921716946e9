// What the host and triangle.cl share.
#ifndef MUON_TRIANGLE_H
#define MUON_TRIANGLE_H

#include "prelude.h"

// A tile of the result is two blocks high, and up to four wide.
enum { BLOCK_SIDE = 64, TILE_HEIGHT = 2, TILE_WIDTH = 4, TEAM_THREADS = 128 };

// A team for each row of a tile, and one whose first warp is the loader.
enum { TRIANGLE_THREADS = (TILE_HEIGHT + 1) * TEAM_THREADS };

// A CUtensorMap: a batch of fp16 matrices, as the copy engine knows it.
typedef struct __attribute__((aligned(128))) tensor_map {
    u64 opaque[16];
} tensor_map;

// How an operand is stored. A folded matrix is symmetric, and need only have the blocks above its
// diagonal or less than a tile's width below: the rest are read from their mirror images.
typedef enum storage { STORED_PLAIN, STORED_TRANSPOSED, STORED_FOLDED } storage;

// result = alpha left right' + beta left + diagonal I, for each matrix of a batch.
typedef struct triangle_parameters {
    tensor_map left;
    tensor_map right;
    tensor_map result;
    int side;  // Of the result, in blocks.
    int depth; // Of the sums, in blocks.
    u32 tiles_each;
    u32 tiles;
    u32 operand_storage;
    u32 folds_result;
    u32 is_one_operand; // Whether left and right are the same.
    float alpha;
    float beta;
    float diagonal;
} triangle_parameters;

// How many tiles reach from the diagonal to the right edge, in the rows from block `row` on.
FUNCTION int tiles_in_row(int side, int row)
{
    return (side - row + TILE_WIDTH - 1) / TILE_WIDTH;
}

#endif

// What the host and L-BFGS's kernels share. A vector holds this rank's segments of all trained
// tensors, end to end. The vectors lie one after another in a pool, and are known by their numbers.
// They are stored in fp32 or fp64, and all arithmetic is in fp64.
#ifndef LBFGS_VECTORS_H
#define LBFGS_VECTORS_H

#define REAL_TYPE FP64

#include "exact_sum.h"
#include "update/formats.h"

enum { VECTOR_THREADS = 256, SUM_LANES = 32, SUMS_IN_GROUP = VECTOR_THREADS / SUM_LANES };

typedef struct pool_shape {
    i64 length; // Of a vector, with its padding.
    i64 type;
} pool_shape;

// The engine's arrays that a vector is filled from or put into.
enum { OUTSIDE_WEIGHTS, OUTSIDE_GRADIENT, OUTSIDE_COUNT };

// One tensor's part of a vector.
typedef struct piece {
    i64 start;
    i64 count;
    i64 first_block;
    i64 addresses[OUTSIDE_COUNT]; // In bytes, from the launch's base.
    i32 types[OUTSIDE_COUNT];     // A gradient may be ABSENT.
} piece;

// A block of a piece.
typedef struct stretch {
    i64 in_piece;
    i64 in_vector;
    int count;
} stretch;

FUNCTION stretch stretch_of(GLOBAL const piece *part, i64 block)
{
    const i64 skipped = (block - part->first_block) * BLOCK_ELEMENTS;
    const i64 left = part->count - skipped;
    const stretch result = {skipped, part->start + skipped,
                            left < BLOCK_ELEMENTS ? (int)left : (int)BLOCK_ELEMENTS};
    return result;
}

// ---- Transfers between a vector and the engine's arrays

typedef struct transfer_parameters {
    pool_shape pool;
    i64 first_block;
    double factor;
    i32 outside;
    i32 vector;
    // If this is NO_VECTOR, vector = factor * outside. Else outside = vector + factor * direction.
    i64 direction;
} transfer_parameters;

enum { NO_VECTOR = -1 };

// Takes every `stride`th element of a block, from `first` on.
FUNCTION void transfer_block(GLOBAL const piece *part, i64 block, int first, int stride,
                             GLOBAL void *outside, GLOBAL void *pool, transfer_parameters job)
{
    const stretch span = stretch_of(part, block);
    const int outside_type = part->types[job.outside];
    const int type = (int)job.pool.type;
    const i64 vector = job.vector * job.pool.length + span.in_vector;
    if (job.direction == NO_VECTOR) {
        for (int i = first; i < span.count; i += stride) {
            const double value =
                outside_type == ABSENT ? 0 : load_real(outside_type, outside, span.in_piece + i);
            store_real(type, pool, vector + i, job.factor * value);
        }
        return;
    }
    const i64 direction = job.direction * job.pool.length + span.in_vector;
    for (int i = first; i < span.count; i += stride) {
        const double start = load_real(type, pool, vector + i);
        const double moved = start + job.factor * load_real(type, pool, direction + i);
        const double stored = outside_type == FP64 ? moved : (float)moved;
        // A weight never overflows, and a step of 0 keeps even the sign of a zero.
        const bool stays = job.factor == 0 || magnitude_bits(stored) >= FP64_INFINITY_BITS;
        store_real(outside_type, outside, span.in_piece + i, stays ? start : moved);
    }
}

// ---- Linear combinations

typedef struct term {
    i64 vector;
    double coefficient;
} term;

typedef struct combine_parameters {
    pool_shape pool;
    i32 term_count;
    i32 target; // It may be among the terms.
} combine_parameters;

FUNCTION double term_at(int type, GLOBAL const void *pool, i64 length, term added, i64 index)
{
    return added.coefficient * load_real(type, pool, added.vector * length + index);
}

// ---- Dot products and norms
//
// Lane l of 32 adds up the block's elements l, l + 32 and so on, and then the lanes are added in
// order. The blocks' sums are added exactly.

typedef struct products_parameters {
    pool_shape pool;
    i64 blocks;
    i32 count;  // Each of this many vectors is multiplied by the two below.
    i32 first;  // The totals are two exact sums for each, and then a word for each rank.
    i32 second; // NO_VECTOR asks for the sum of the sizes in its place, and for the largest size.
    i32 rank;
} products_parameters;

typedef struct lane_sums {
    double first[SUM_LANES];
    double second[SUM_LANES];
    u64 largest[SUM_LANES];
} lane_sums;

// Where a block starts in the pool, in each of the three vectors.
typedef struct factors {
    i64 own;
    i64 first;
    i64 second;
} factors;

FUNCTION factors factors_of(products_parameters job, i64 vector, stretch span)
{
    const factors result = {vector * job.pool.length + span.in_vector,
                            job.first * job.pool.length + span.in_vector,
                            job.second * job.pool.length + span.in_vector};
    return result;
}

FUNCTION void add_products(int type, bool takes_sizes, GLOBAL const void *pool, factors at, int i,
                           double *first, double *second, u64 *largest)
{
    const double value = load_real(type, pool, at.own + i);
    *first += value * load_real(type, pool, at.first + i);
    if (takes_sizes) {
        const u64 size = magnitude_bits(value);
        *second += bits_double(size);
        *largest = size > *largest ? size : *largest;
    } else {
        *second += value * load_real(type, pool, at.second + i);
    }
}

// `listed` is the vector's place in the launch's list.
FUNCTION void deposit_lanes(SHARED_POINTER const lane_sums *lanes, products_parameters job,
                            i64 listed, GLOBAL u64 *totals)
{
    double first = 0;
    double second = 0;
    u64 largest = 0;
    for (int lane = 0; lane < SUM_LANES; lane++) {
        first += lanes->first[lane];
        second += lanes->second[lane];
        largest = lanes->largest[lane] > largest ? lanes->largest[lane] : largest;
    }
    exact_sum_add(totals + 2 * listed * EXACT_WORDS, first);
    exact_sum_add(totals + (2 * listed + 1) * EXACT_WORDS, second);
    if (largest > 0) {
        // With a word for each rank, the sum over the ranks keeps them all.
        atomic_max_u64(totals + 2 * (i64)job.count * EXACT_WORDS + job.rank, largest);
    }
}

#endif

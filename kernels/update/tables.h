// What the host and the step's kernels share. See docs/architecture.md for how they work together.
#ifndef UPDATE_TABLES_H
#define UPDATE_TABLES_H

#include "types.h"

// A block is the unit of all work. Blocks are counted from a tensor's start and shards are cut
// between them, so a block holds the same elements whatever the layout.
enum { BLOCK_ELEMENTS = 1024 };

// The most that a rule may declare.
enum { MAX_OPTIONS = 12, MAX_SCALARS = 10, MAX_STATES = 4, MAX_CARRIED = 3 };

// The part of a tensor that this rank updates. Addresses are in bytes, from the launch's bases.
typedef struct __attribute__((aligned(16))) segment {
    i64 count;
    u32 first_block;
    u32 batch; // Tensors of one batch share a kernel.
    i64 gradient;
    i64 weights;
    i64 state[MAX_STATES];
    i64 remainder;
    i64 group;
} segment;

// A tensor's constants for this step.
typedef struct __attribute__((aligned(16))) coefficients {
    u32 active; // 0 if the step is skipped, or the tensor has no gradient.
    float gradient_factor;
    float values[MAX_OPTIONS + MAX_SCALARS]; // The rule's options, then its scalars.
} coefficients;

// What a tensor carries from step to step. Every rank has it, for every tensor.
typedef struct progress {
    i64 steps;
    double carried[MAX_CARRIED];
} progress;

// What the caller has set for the whole optimizer. MAX_OPTIONS doubles for each group follow it.
typedef struct step_settings {
    double max_grad_norm;
    double skip_nonfinite;
    double max_skips;
    double divisor;
    u32 takes_mean;
    u32 measures_norm;
    u64 fingerprints; // What the tally has, if all ranks have set the same values.
} step_settings;

// The tally is an array of u64 that the ranks add up. Integers add exactly, in any order.
enum {
    TALLY_BINS = 64,   // Together they hold the sum of squares: see norm.h.
    TALLY_COPIES = 32, // Of the bins, so that atomic additions seldom meet.
    TALLY_MICRO_BATCHES = TALLY_COPIES * TALLY_BINS,
    TALLY_FINGERPRINTS,
    TALLY_GRADIENTS, // From here on, for each tensor, how many ranks have a gradient.
};

enum { ALARM_NONE, ALARM_SKIPS, ALARM_MISMATCH };

// What the device decided in the last step.
typedef struct verdict {
    i64 steps;
    i64 skipped_steps;
    i64 skips_in_a_row;
    i64 mismatched_steps;
    double gradient_norm;
    double clip_factor;
    double gradient_factor; // Clipping and every division, in one.
    u32 applies;
    u32 alarm;
} verdict;

// One launch's share of the work. CUDA and OpenCL compile the types and the states in.
typedef struct launch_range {
    u32 first; // Blocks; or tensors, for the kernel that advances them.
    u32 end;
    u32 batch;
    u32 weight_type;
    u32 gradient_type;
    u32 held_states;  // A bit for each of the rule's.
    u32 skips_absent; // Whether a gradient that this rank lacks may not be read.
} launch_range;

// Threads in a group, and what each group takes on.
enum {
    QUAD = 4, // The elements that a thread loads at once.
    UPDATE_THREADS = BLOCK_ELEMENTS / QUAD,
    MEASURE_LANES = 32, // Threads a block.
    MEASURE_THREADS = 256,
    MEASURE_BLOCKS = MEASURE_THREADS / MEASURE_LANES,
    ADVANCE_THREADS = 64,
};

// Where `block` starts within its segment.
FUNCTION i64 block_start(GLOBAL const segment *part, u32 block)
{
    return (i64)(block - part->first_block) * BLOCK_ELEMENTS;
}

// How many of the `most` elements from `start` on exist.
FUNCTION int elements_from(GLOBAL const segment *part, i64 start, int most)
{
    return part->count - start < most ? (int)(part->count - start) : most;
}

FUNCTION int type_size(int type)
{
    return type == BF16 ? 2 : 4;
}

#endif

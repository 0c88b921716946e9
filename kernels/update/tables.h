// What the host and the step's kernels share. See docs/architecture.md for how they work together.
#ifndef UPDATE_TABLES_H
#define UPDATE_TABLES_H

#include "types.h"

// A block is the unit of all work. Blocks are counted from a tensor's start and shards are cut
// between them, so a block holds the same elements whatever the layout.
enum { BLOCK_ELEMENTS = 1024 };

// The most that a rule may have.
enum {
    MAX_RULE_OPTIONS = 12,
    MAX_RULE_VALUES = 28, // Its options, and then the constants that it derives for a step.
    MAX_STATES = 4,
    MAX_CARRIED = 4,
    MAX_PASSES = 3,
    MAX_NORMS = 2, // In one pass.
};

// A group's options: its rule's, and then those of the wrappers, which go around any rule.
enum {
    OPTION_LOOKAHEAD_STEPS = MAX_RULE_OPTIONS,
    OPTION_LOOKAHEAD_ALPHA,
    OPTION_EMA_DECAY,
    OPTION_SAM_RHO,
    MAX_OPTIONS,
};

// The arrays that a tensor can have, in the order that the update kernel takes them.
enum {
    ARRAY_GRADIENT,
    ARRAY_WEIGHTS,
    ARRAY_DIRECTION, // What a pass and a method hand each other: see shard/methods/method.h.
    ARRAY_REMAINDER, // The arrays from here on are state.
    ARRAY_SLOW,      // Lookahead's weights.
    ARRAY_AVERAGE,
    ARRAY_STATE, // The first of the rule's.
    ARRAY_COUNT = ARRAY_STATE + MAX_STATES,
};

#define ARRAY_BIT(array) (1U << (array))

// How an array is stored: as one of the types in types.h, or as one of these.
enum {
    ABSENT = 0,
    SIGNED_BYTES = 8, // See bytes.h.
    UNSIGNED_BYTES,
    REMAINDER_8, // See master.h.
    REMAINDER_16,
    // For each matrix of the whole tensor, a factor for each row and then one for each column, in
    // the type of the arithmetic. An element is the product of its two. It cannot be written.
    FACTORED,
};

// A pass goes once over the elements. A rule's own are numbered from 0, and these follow.
enum {
    PASS_WRAP = MAX_PASSES, // The wrappers alone, for tensors that something else has updated.
    PASS_REMEMBER,          // Starts Lookahead from the present weights.
    // These change the visible weights alone, to be put back later.
    PASS_EVALUATE, // To what the rule says should be evaluated.
    PASS_AVERAGE,
    PASS_PERTURB, // By SAM's step uphill.
    PASS_COUNT,
};

// The part of a tensor that this rank updates.
typedef struct __attribute__((aligned(16))) segment {
    i64 count;
    u32 first_block;
    u32 batch;               // Tensors of one batch share their kernels.
    i64 arrays[ARRAY_COUNT]; // In bytes, from the launch's bases.
    i64 begin;               // In the whole tensor, which the rest describes.
    i64 elements;
    i64 rows; // The last two dimensions; 1 where there is none.
    i64 columns;
    u64 seed;
    u32 dims;
    u32 group;
    u32 norm_slot; // Where its passes' norms are added up.
    u32 tensor;    // Its number.
} segment;

// The numbers that a pass works with.
enum {
    VALUE_GRADIENT_FACTOR,
    VALUE_GRADIENT_LIMIT,
    VALUE_LOOKAHEAD_LAG, // 1 - alpha.
    VALUE_AVERAGE_GAIN,
    VALUE_RULE, // The first of the rule's.
    VALUE_COUNT = VALUE_RULE + MAX_RULE_VALUES,
};

// A tensor's constants for this step.
typedef struct __attribute__((aligned(16))) coefficients {
    u32 active;     // 0 if the step is skipped, or the tensor has no gradient.
    u32 looks_back; // Whether Lookahead acts in this step.
    u64 noise_key;
    float narrow[VALUE_COUNT];
    double wide[VALUE_COUNT];
} coefficients;

// What a tensor carries from step to step. Every rank has it, for every tensor.
typedef struct progress {
    i64 steps;
    i64 averaged_steps;
    i64 fast_steps;    // Since Lookahead last acted.
    u32 is_remembered; // Since the weights were last changed from outside: whether Lookahead
                       // started,
    u32 has_stepped;   // and whether there was a step.
    u32 is_fresh;      // Whether the last step was the first since then,
    u32 is_averaging;  // and whether it had an ema_decay.
    double carried[MAX_CARRIED];
} progress;

// What the caller has set for the whole optimizer. MAX_OPTIONS doubles for each group follow it.
typedef struct step_settings {
    double max_grad_norm;
    double max_grad_value;
    double skip_nonfinite;
    double max_skips;
    double divisor;
    double loss_scaling;
    double init_scale;
    double min_scale;
    double growth_factor;
    double backoff_factor;
    double growth_interval;
    u32 takes_mean;
    u32 measures_norm;
    u64 fingerprints; // What the tally has, if all ranks have set the same values.
} step_settings;

typedef struct loss_scaler {
    float scale;
    u32 clean_steps; // Since the scale last changed.
} loss_scaler;

// The tally is an array of u64 that the ranks add up. Integers add exactly, in any order.
enum {
    TALLY_BINS = 64,   // Together they hold the sum of squares: see norm.h.
    TALLY_COPIES = 32, // Of the bins, so that atomic additions seldom meet.
    TALLY_MICRO_BATCHES = TALLY_COPIES * TALLY_BINS,
    TALLY_ANNOUNCED, // One more than that should come to; 0 if it is not known.
    TALLY_FINGERPRINTS,
    TALLY_GRADIENTS, // From here on, for each tensor, how many ranks have a gradient.
};

// Set in a tensor's entry from when it is measured until the verdict, if it is not finite. The
// ranks' marks add up above their count of gradients.
#define NOT_FINITE_MARK ((u64)1 << 32)

enum { NO_TENSOR = -1 };

enum { ALARM_NONE, ALARM_SKIPS, ALARM_MISMATCH };

// What the device decided in the last step, or probe. A probe looks at a gradient as a step does,
// but does not clip it, and counts as no step.
typedef struct verdict {
    i64 steps;
    i64 skipped_steps;
    i64 skips_in_a_row;
    i64 mismatched_steps;
    double gradient_norm;
    double clip_factor;
    double gradient_factor; // Clipping, the loss scale and every division, in one.
    u32 applies;
    u32 alarm;
    i64 last_skip;        // That step's number, or 0;
    i64 first_not_finite; // and its first such tensor, or NO_TENSOR.
} verdict;

typedef struct decide_launch {
    u32 tensors;
    u32 is_probe;
} decide_launch;

// What one pass does to one batch. CUDA and OpenCL compile it in.
typedef struct pass_plan {
    u64 formats; // Four bits for each array.
    u32 pass;
    u32 reads; // An ARRAY_BIT for each.
    u32 writes;
    u32 norms; // How many it takes.
} pass_plan;

// One launch's share of the work.
typedef struct launch_range {
    pass_plan plan;
    u64 host_rule; // For the CPU: the address of the update_rule.
    u32 first;     // Blocks; or tensors, for the kernel that advances them.
    u32 end;
    u32 batch;
    u32 skips_absent; // Whether a gradient that this rank lacks may not be read.
    u64 rule_values;  // For the advance that serves every rule: how many this one has.
} launch_range;

// Threads in a group, and what each group takes on.
enum {
    QUAD = 4,           // The elements that a measuring thread loads at once.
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

// Where the bins start for one of the norms of a tensor's pass.
FUNCTION i64 norm_bins(u32 slot, u32 norm)
{
    return ((i64)slot * MAX_NORMS + norm) * TALLY_BINS;
}

FUNCTION int format_in(u64 formats, int array)
{
    return (int)(formats >> 4 * array & 15);
}

// The bytes of one element.
FUNCTION int format_size(int format)
{
    const bool is_two = is_half(format) || format == REMAINDER_16;
    return format == FP64 ? 8 : format == FP32 ? 4 : is_two ? 2 : 1;
}

#endif

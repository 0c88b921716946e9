// All that the host needs of one rule: its description, and the CPU's twins of advance.cl and
// update.cl. The build compiles this once for each rule file, with INSERT naming the file and
// RULE_NAME the update_rule to define.
#include "base/arithmetic.h"
#include "single/update/host_blocks.h"
#include "single/update/rules.h"

#include "update/master.h"
#include "update/rule.h"

// ---- The kernels

FUNCTION void advance_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const launch_range *range = launch->parameters;
    const segment *segments = launch->memory[0];
    const u64 *tally = launch->memory[1];
    progress *progresses = launch->memory[4];
    coefficients *constants = launch->memory[5];
    const int64_t last = smaller(end * ADVANCE_THREADS, range->end);
    for (int64_t tensor = first * ADVANCE_THREADS; tensor < last; tensor++) {
        if (segments[tensor].batch == range->batch) {
            advance_tensor(&segments[tensor], launch->memory[2], launch->memory[3],
                           tally[TALLY_GRADIENTS + tensor], &progresses[tensor],
                           &constants[tensor]);
        }
    }
}

FUNCTION void apply_to_block(coefficients constants, int count, float *masters,
                             const float *gradients, float *const *states)
{
    INDEPENDENT_ITERATIONS
    for (int i = 0; i < count; i++) {
        float state[MAX_STATES];
        for (int s = 0; s < STATE_COUNT; s++) {
            state[s] = states[s][i];
        }
        masters[i] = rule_apply(constants.values, masters[i],
                                gradients[i] * constants.gradient_factor, state);
        for (int s = 0; s < STATE_COUNT; s++) {
            states[s][i] = state[s];
        }
    }
}

FUNCTION void join_masters(int count, const u16 *restrict weights, const i16 *restrict remainders,
                           float *restrict masters)
{
    for (int i = 0; i < count; i++) {
        masters[i] = master_join(weights[i], remainders[i]);
    }
}

FUNCTION void split_masters(int count, const float *restrict masters, u16 *restrict weights,
                            i16 *restrict remainders)
{
    for (int i = 0; i < count; i++) {
        weights[i] = master_weight(masters[i]);
        remainders[i] = master_remainder(masters[i]);
    }
}

typedef struct block_buffers {
    _Alignas(64) float masters[BLOCK_ELEMENTS];
    float gradients[BLOCK_ELEMENTS];
    float unheld_state[BLOCK_ELEMENTS]; // Stands in for a state that the options do not need.
} block_buffers;

FUNCTION void update_block(const launch_range *range, const segment *part, u32 block,
                           const coefficients *constants, block_buffers *buffers)
{
    const i64 start = block_start(part, block);
    const int count = elements_from(part, start, BLOCK_ELEMENTS);
    const int gradient_type = (int)range->gradient_type;
    const float *gradients = gradients_as_floats(
        gradient_type, host_address(part->gradient + start * type_size(gradient_type)), count,
        buffers->gradients);
    float *states[MAX_STATES];
    for (int s = 0; s < STATE_COUNT; s++) {
        const bool held = range->held_states >> s & 1;
        states[s] = held ? (float *)host_address(part->state[s]) + start : buffers->unheld_state;
    }
    if (range->weight_type == FP32) {
        apply_to_block(*constants, count, (float *)host_address(part->weights) + start, gradients,
                       states);
        return;
    }
    u16 *weights = (u16 *)host_address(part->weights) + start;
    i16 *remainders = (i16 *)host_address(part->remainder) + start;
    join_masters(count, weights, remainders, buffers->masters);
    apply_to_block(*constants, count, buffers->masters, gradients, states);
    split_masters(count, buffers->masters, weights, remainders);
}

FUNCTION void update_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const launch_range *range = launch->parameters;
    const u32 *owners = launch->memory[0];
    const segment *segments = launch->memory[1];
    const coefficients *constants = launch->memory[2];
    block_buffers buffers = {0};
    for (u32 block = range->first + (u32)first; block < range->first + end; block++) {
        const u32 tensor = owners[block];
        if (constants[tensor].active) {
            update_block(range, &segments[tensor], block, &constants[tensor], &buffers);
        }
    }
}

HOST_KERNEL(advance_on_host, advance_groups);
HOST_KERNEL(update_on_host, update_groups);

// ---- The description

#define DESCRIBE_OPTION(name, initial, range) {#name, initial, range},
#define DESCRIBE_STATE(name, condition) #name,
#define NEED_STATE(name, condition) needed |= (unsigned)(condition) << state_##name;
#define OBJECT(condition, message)                                                                 \
    if (!(condition)) {                                                                            \
        return message;                                                                            \
    }

static const hyperparameter options[] = {OPTIONS(DESCRIBE_OPTION)};
static const char *const state_names[] = {STATES(DESCRIBE_STATE) NULL};

_Static_assert(COUNT_OF(options) <= MAX_OPTIONS && VALUE_COUNT <= MAX_OPTIONS + MAX_SCALARS &&
                   STATE_COUNT <= (int)MAX_STATES && CARRIED_COUNT <= (int)MAX_CARRIED,
               "the rule declares more than update/tables.h has room for");

static unsigned needed_states(const double *values)
{
    typedef double real;
    OPTIONS(READ_OPTION)
    unsigned needed = 0;
    STATES(NEED_STATE)
    return needed;
}

static const char *objection(const double *values)
{
    typedef double real;
    OPTIONS(READ_OPTION)
    REQUIREMENTS(OBJECT)
    return NULL;
}

const update_rule RULE_NAME = {
    .file = INSERT,
    .options = options,
    .option_count = COUNT_OF(options),
    .states = state_names,
    .state_count = STATE_COUNT,
    .needed_states = needed_states,
    .objection = objection,
    .advance_on_host = advance_on_host,
    .update_on_host = update_on_host,
};

// The twin of update.cl, for one REAL_TYPE.
#pragma once

#include "single/rules/rules.h"
#include "single/update/host/block.h"
#include "single/update/host/convert.h"

#include "update/norm.h"
#include "update/wrappers.h"

typedef struct block_buffers {
    _Alignas(64) real arrays[ARRAY_COUNT][BLOCK_ELEMENTS];
    real squares[MAX_NORMS][BLOCK_ELEMENTS];
    real unused[BLOCK_ELEMENTS]; // Stands in for every array that the pass does not touch.
} block_buffers;

// One block of one pass.
typedef struct block_work {
    pass_plan plan;
    const segment *part;
    const coefficients *constants;
    void *const *bases; // Of the arrays; null but for those that are staged.
    i64 start;
    int count;
    host_block block;
} block_work;

FUNCTION stored_block find_block(const block_work *work, int array)
{
    stored_block found = block_of(work->part, work->plan.formats, array, work->start);
    if (!((work->plan.reads | work->plan.writes) & ARRAY_BIT(ARRAY_REMAINDER))) {
        found.remainder = ABSENT; // They may be on the host, with no staging.
    }
    found.data = (void *)((uintptr_t)found.data + (uintptr_t)work->bases[array]);
    found.remainders =
        (void *)((uintptr_t)found.remainders + (uintptr_t)work->bases[ARRAY_REMAINDER]);
    return found;
}

// A row at a time, which vectorises.
FUNCTION void load_factored(const block_work *work, int array, real *restrict values)
{
    const segment *part = work->part;
    factor_place at =
        find_factors(part, host_address(part->arrays[array]), part->begin + work->start);
    for (const real *end = values + work->count; values < end;) {
        const i64 count = smaller(end - values, part->columns - at.column);
        for (i64 i = 0; i < count; i++) {
            values[i] = at.factors[at.row] * at.factors[part->rows + at.column + i];
        }
        values += count;
        pass_factors(part, count, &at);
    }
}

FUNCTION void load_arrays(block_work *work, block_buffers *buffers)
{
    for (int array = 0; array < ARRAY_COUNT; array++) {
        real **values = &work->block.arrays[array];
        real *buffer = buffers->arrays[array];
        if (!((work->plan.reads | work->plan.writes) & ARRAY_BIT(array)) ||
            array == ARRAY_REMAINDER) {
            *values = buffers->unused;
            continue;
        }
        const stored_block stored = find_block(work, array);
        if (stored.format == FACTORED) {
            load_factored(work, array, buffer);
            *values = buffer;
        } else {
            *values = values_of(stored, buffer);
        }
    }
}

FUNCTION void store_arrays(const block_work *work)
{
    for (int array = 0; array < ARRAY_COUNT; array++) {
        if (!(work->plan.writes & ARRAY_BIT(array)) || array == ARRAY_REMAINDER) {
            continue;
        }
        stored_block stored = find_block(work, array);
        stored.noise_key = work->constants->noise_key;
        if (stored.format == REAL_TYPE) {
            continue; // It was changed in place.
        }
        if (stores_nearest((int)work->plan.pass, work->plan.formats, array)) {
            move_block(STORE_NEAREST, stored, work->block.arrays[array]);
        } else {
            move_block(STORE_STOCHASTIC, stored, work->block.arrays[array]);
        }
    }
}

// The gradients may be the caller's, so the result goes to `buffer`.
FUNCTION void limit_gradients(block_work *work, real limit, real *buffer)
{
    const real *gradients = work->block.arrays[ARRAY_GRADIENT];
    const real factor = work->block.gradient_factor;
    INDEPENDENT_ITERATIONS
    for (int i = 0; i < work->count; i++) {
        buffer[i] = limited(gradients[i] * factor, limit);
    }
    work->block.arrays[ARRAY_GRADIENT] = buffer;
    work->block.gradient_factor = 1;
}

FUNCTION void apply_wrappers(const block_work *work)
{
    const real lag = REAL_VALUES(work->constants)[VALUE_LOOKAHEAD_LAG];
    const real gain = REAL_VALUES(work->constants)[VALUE_AVERAGE_GAIN];
    const real factor = work->block.gradient_factor;
    const real *gradients = work->block.arrays[ARRAY_GRADIENT];
    real *weights = work->block.arrays[ARRAY_WEIGHTS];
    real *slow = work->block.arrays[ARRAY_SLOW];
    real *averages = work->block.arrays[ARRAY_AVERAGE];
    const int count = work->count;
    for (int i = 0; i < (work->plan.reads & ARRAY_BIT(ARRAY_SLOW) ? count : 0); i++) {
        weights[i] = looked_back(weights[i], slow[i], lag);
    }
    if (work->plan.writes & ARRAY_BIT(ARRAY_SLOW)) {
        memcpy(slow, weights, count * sizeof *slow);
    }
    for (int i = 0; i < (work->plan.writes & ARRAY_BIT(ARRAY_AVERAGE) ? count : 0); i++) {
        averages[i] = averaged(averages[i], weights[i], gain);
    }
    for (int i = 0; i < (work->plan.pass == PASS_PERTURB ? count : 0); i++) {
        weights[i] += gradients[i] * factor;
    }
    if (work->plan.pass == PASS_AVERAGE) {
        memcpy(weights, averages, count * sizeof *weights);
    }
}

// As add_as_neighbours(), which the compiler would not vectorise as it works in place.
FUNCTION real add_block(real *values)
{
    enum { LEFT_OVER = 8 };
    for (i64 pairs = BLOCK_ELEMENTS / 2; pairs >= LEFT_OVER; pairs /= 2) {
        INDEPENDENT_ITERATIONS
        for (i64 i = 0; i < pairs; i++) {
            values[i] = values[2 * i] + values[2 * i + 1];
        }
    }
    return add_as_neighbours(values, LEFT_OVER);
}

FUNCTION void update_block(block_work *work, host_function *rule_loop, block_buffers *buffers,
                           u64 *norms)
{
    const int pass = (int)work->plan.pass;
    const real *constants = REAL_VALUES(work->constants);
    work->block = (host_block){pass, constants[VALUE_GRADIENT_FACTOR], constants + VALUE_RULE,
                               .squares = {buffers->squares[0], buffers->squares[1]}};
    if (pass != PASS_REMEMBER && !work->constants->looks_back) {
        work->plan.reads &= ~ARRAY_BIT(ARRAY_SLOW);
        work->plan.writes &= ~ARRAY_BIT(ARRAY_SLOW);
    }
    load_arrays(work, buffers);
    if (pass_is_the_rules(pass) && limits_gradients(constants[VALUE_GRADIENT_LIMIT])) {
        limit_gradients(work, constants[VALUE_GRADIENT_LIMIT], buffers->arrays[ARRAY_GRADIENT]);
    }
    rule_loop(&(host_launch){.parameters = &work->block}, 0, work->count);
    apply_wrappers(work);
    store_arrays(work);
    for (u32 n = 0; n < work->plan.norms; n++) {
        real *squares = buffers->squares[n];
        memset(squares + work->count, 0, (BLOCK_ELEMENTS - work->count) * sizeof *squares);
        deposit_into(norms + norm_bins(work->part->norm_slot, n), add_block(squares));
    }
}

FUNCTION void update_groups(const host_launch *launch, int64_t first, int64_t end, cpu_isa isa)
{
    const launch_range *range = launch->parameters;
    const update_rule *rule = host_address((int64_t)range->host_rule);
    const host_rule *compiled = REAL_TYPE == FP64 ? rule->host_fp64 : rule->host_fp32;
    const u32 *owners = launch->memory[0];
    block_buffers buffers;
    memset(buffers.unused, 0, sizeof buffers.unused);
    for (u32 block = range->first + (u32)first; block < range->first + end; block++) {
        block_work work = {
            .plan = range->plan,
            .part = (const segment *)launch->memory[1] + owners[block],
            .constants = (const coefficients *)launch->memory[2] + owners[block],
            .bases = launch->memory + 4,
        };
        work.start = block_start(work.part, block);
        work.count = elements_from(work.part, work.start, BLOCK_ELEMENTS);
        if (work.constants->active) {
            update_block(&work, compiled->per_element[isa], &buffers, launch->memory[3]);
        }
    }
}

HOST_KERNEL_CALLING(update_on_host, update_groups(launch, first, end, isa));

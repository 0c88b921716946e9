// Names the step's kernels, and holds the CPU's twins of the two that are the same for every rule.
#include "single/update/step_kernels.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "single/update/host_blocks.h"

#include "update/norm.h"

// In the order that update/norm.h fixes.
FUNCTION float block_squares(const float *gradients, int count)
{
    enum { ROW = MEASURE_LANES * QUAD };
    float columns[ROW] = {0};
    for (int row = 0; row < count; row += ROW) {
        const int width = (int)smaller(count - row, ROW);
        for (int i = 0; i < width; i++) {
            columns[i] += gradients[row + i] * gradients[row + i];
        }
    }
    float lanes[MEASURE_LANES];
    for (int64_t lane = 0; lane < MEASURE_LANES; lane++) {
        lanes[lane] = add_columns(&columns[lane * QUAD]);
    }
    for (int distance = MEASURE_LANES / 2; distance > 0; distance /= 2) {
        for (int lane = 0; lane < distance; lane++) {
            lanes[lane] += lanes[lane + distance];
        }
    }
    return lanes[0];
}

FUNCTION void measure_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const launch_range *range = launch->parameters;
    const int type = (int)range->gradient_type;
    const u32 *owners = launch->memory[0];
    const segment *segments = launch->memory[1];
    u64 *tally = launch->memory[2];
    u64 bins[TALLY_BINS] = {0};
    float buffer[BLOCK_ELEMENTS];
    const int64_t last = smaller(range->first + end * MEASURE_BLOCKS, range->end);
    for (u32 block = range->first + (u32)first * MEASURE_BLOCKS; block < last; block++) {
        if (range->skips_absent && tally[TALLY_GRADIENTS + owners[block]] == 0) {
            continue;
        }
        const segment *part = &segments[owners[block]];
        const i64 start = block_start(part, block);
        const int count = elements_from(part, start, BLOCK_ELEMENTS);
        const float *gradients = gradients_as_floats(
            type, host_address(part->gradient + start * type_size(type)), count, buffer);
        const deposit share = deposit_for(block_squares(gradients, count), FP32, gradients, count);
        bins[share.bin] += share.amount;
    }
    for (int bin = 0; bin < TALLY_BINS; bin++) {
        if (bins[bin] > 0) {
            atomic_add_u64(&tally[bin], bins[bin]);
        }
    }
}

FUNCTION void decide_group(const host_launch *launch, int64_t first, int64_t end)
{
    (void)first;
    (void)end;
    u64 bins[TALLY_BINS];
    for (u32 bin = 0; bin < TALLY_BINS; bin++) {
        bins[bin] = collect_bin(launch->memory[0], bin);
    }
    decide_step(bins, launch->memory[0], launch->memory[1], launch->memory[2]);
}

HOST_KERNEL(measure_on_host, measure_groups);
HOST_KERNEL(decide_on_host, decide_group);

kernel_request measure_request(const update_variant *variant)
{
    kernel_request request = {
        .file = "update/measure.cl",
        .entry = "measure",
        .threads = MEASURE_THREADS,
        .host = measure_on_host,
    };
    FORMAT_TEXT(request.defines, "GRADIENT=%s", kernel_type_name(variant->gradient_type));
    return request;
}

kernel_request decide_request(void)
{
    return (kernel_request){
        .file = "update/decide.cl",
        .entry = "decide",
        .threads = TALLY_BINS,
        .host = decide_on_host,
    };
}

kernel_request advance_request(const update_variant *variant)
{
    return (kernel_request){
        .file = "update/advance.cl",
        .entry = "advance",
        .threads = ADVANCE_THREADS,
        .insert = variant->rule->file,
        .host = variant->rule->advance_on_host,
    };
}

kernel_request update_request(const update_variant *variant)
{
    kernel_request request = {
        .file = "update/update.cl",
        .entry = "update",
        .threads = UPDATE_THREADS,
        .insert = variant->rule->file,
        .host = variant->rule->update_on_host,
    };
    FORMAT_TEXT(request.defines, "WEIGHT=%s GRADIENT=%s HELD_STATES=%u",
                kernel_type_name(variant->weight_type), kernel_type_name(variant->gradient_type),
                variant->held_states);
    return request;
}

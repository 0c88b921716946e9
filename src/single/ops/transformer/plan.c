// How rows are divided among threads. The order of a row's sums follows from this, so it may depend
// on the shape, the types and the model of device, but on nothing else.
#include "base/arithmetic.h"
#include "single/ops/transformer/transformer.h"

#include "ops/transformer/maths.h"

enum {
    USUAL_THREADS = 256, // Every OpenCL device allows them.
    MOST_CUDA_THREADS = 512,
    MOST_CLUSTER_GROUPS = 8,

    // The registers that a thread holds each input in. With few, more threads are resident; with
    // many, more bytes are under way while a cluster's groups wait for each other.
    USUAL_WORDS = 16,
    MANY_WORDS = 32,
    MOST_WORDS = 52, // For all inputs, if three groups of the usual size are to be resident.

    SHORTEST_ACCESS = 64, // The bytes that a team reads side by side, if its row has them.
    LEAST_SKEWED_COLUMNS = 4096,
    SKEWED_PACK = 8,

    // The teams of a group add up their slopes in local memory, of which OpenCL promises 32 KiB.
    MOST_OPENCL_SLOPES = 16,

    // A CPU's compute units are its threads, on which no result may depend.
    HOST_PARTIAL_SUMS = 64,
};

static int64_t held_packs(const row_plan *plan, int turns)
{
    return (int64_t)(plan->is_skewed ? plan->team / 32 * 31 : plan->team) * turns;
}

static void widen_team(row_plan *plan, int turns, int64_t packs, int most)
{
    while (plan->team < most && held_packs(plan, turns) < packs) {
        plan->team *= 2;
    }
}

static row_plan plan_team(const instep_device *device, const row_parameters *parameters)
{
    const int64_t columns = parameters->layout.columns;
    const bool is_cuda = device->info.backend == INSTEP_BACKEND_CUDA;
    const bool is_weighted = has_weight(parameters->operation);
    const bool has_slopes = parameters->operation == RMS_NORM_BACKWARD;
    const int most_threads = is_cuda ? MOST_CUDA_THREADS : USUAL_THREADS;
    const int most_groups = device->root->is_hopper && !has_slopes ? MOST_CLUSTER_GROUPS : 1;

    // One by one, 16-bit elements would fill only half of their registers.
    row_plan plan = {.pack = widest_pack((instep_dtype)parameters->type, columns), .team = 1};
    plan.is_skewed = is_cuda && !is_weighted && is_half(parameters->type) && plan.pack == 1 &&
                     columns >= LEAST_SKEWED_COLUMNS;
    plan.pack = plan.is_skewed ? SKEWED_PACK : plan.pack;
    const int64_t packs = divide_up(columns + (plan.is_skewed ? plan.pack - 1 : 0), plan.pack);
    const int pack_bytes = plan.pack * type_size(parameters->type);
    const int pack_words = (int)divide_up(pack_bytes, 4);

    // A CPU that OpenCL drives gains nothing from more turns, and takes long to compile them.
    int turns = device->info.is_gpu ? (plan.is_skewed ? MANY_WORDS : USUAL_WORDS) / pack_words : 2;
    widen_team(&plan, 1, packs, SHORTEST_ACCESS / pack_bytes);
    if (has_slopes && !is_cuda) {
        widen_team(&plan, MOST_OPENCL_SLOPES / plan.pack, packs, USUAL_THREADS);
    }
    widen_team(&plan, turns, packs, is_weighted ? most_threads : USUAL_THREADS);
    if (is_cuda && !is_weighted) {
        turns = MANY_WORDS / pack_words;
        widen_team(&plan, turns, packs, USUAL_THREADS * most_groups);
        // Three small groups on a multiprocessor overlap better than two large ones.
        const int most_turns = MOST_WORDS / parameters->inputs / pack_words;
        turns = held_packs(&plan, most_turns) >= packs ? most_turns : turns;
    }
    widen_team(&plan, turns, packs, most_threads * most_groups);
    plan.turns = (int)smaller(divide_up(packs, held_packs(&plan, 1)), turns);
    plan.is_long = held_packs(&plan, plan.turns) < packs;

    plan.threads = (int)larger(USUAL_THREADS, plan.team / most_groups);
    const int words = parameters->inputs * plan.turns * pack_words;
    plan.resident = has_slopes || words > MOST_WORDS ? 512 : words > MANY_WORDS ? 768 : 1024;
    return plan;
}

// Each group of RMSNorm's backward pass leaves a row of partial sums, so there are no more of those
// groups than fill the device.
row_plan plan_rows(const instep_device *device, const row_parameters *parameters)
{
    row_plan plan = plan_team(device, parameters);
    const bool is_compiled = device->backend->build;
    const int64_t teams = is_compiled ? larger(plan.threads / plan.team, 1) : 1;
    const int64_t batches = divide_up(parameters->layout.rows, teams);
    plan.rounds = is_compiled ? 1 : divide_up(HOST_GROUP_ELEMENTS, parameters->layout.columns);
    if (parameters->operation == RMS_NORM_BACKWARD) {
        const int64_t resident_groups =
            larger(device->info.compute_units, 1) * (plan.resident / plan.threads);
        const int64_t most = device->info.is_gpu ? resident_groups : HOST_PARTIAL_SUMS;
        plan.rounds = larger(plan.rounds, divide_up(batches, most));
    }
    plan.groups = divide_up(batches, plan.rounds);
    plan.groups *= is_compiled ? larger(plan.team / plan.threads, 1) : 1;
    return plan;
}

// Micro-batches by index, and reproducible mode's sums against a plain loop on the host.
#include "optimizer/fixture.h"
#include "optimizer/suites.h"
#include "support/webgpu.h"

#include <math.h>
#include <stdlib.h>

enum { COUNT = 9000, SOME_TURNS = 3 };

// The last tensor has no gradient in every third micro-batch.
static instep_dtype types[] = {INSTEP_FP32, INSTEP_BF16, INSTEP_FP64, INSTEP_FP32};

static bool is_absent(int tensor, int64_t index)
{
    return tensor == COUNT_OF(types) - 1 && index % 3 == 0;
}

// They have all of their type's digits, and many sizes. So nearly every addition rounds.
static double gradient_at(int tensor, int64_t index, int element)
{
    uint64_t random = (index * COUNT_OF(types) + tensor) * COUNT + element;
    const int digits = types[tensor] == INSTEP_FP64 ? 53 : types[tensor] == INSTEP_FP32 ? 24 : 8;
    const int64_t mantissa = (int64_t)random_bits(&random) / (INT64_C(1) << (63 - digits));
    return ldexp((double)mantissa, -digits - (int)(random_bits(&random) % 24));
}

static double plain_sum(int tensor, int64_t count, int element)
{
    double wide = 0;
    float narrow = 0;
    for (int64_t index = 0; index < count; index++) {
        const double term = is_absent(tensor, index) ? 0 : gradient_at(tensor, index, element);
        wide += term;
        narrow += (float)term;
    }
    return types[tensor] == INSTEP_FP64 ? wide : narrow;
}

// What a turn of padding reports must count for nothing.
static void report_micro_batch(instep_optimizer *optimizer, int64_t index, int64_t count)
{
    static double values[COUNT];
    assert_ok(instep_optimizer_set_micro_batch(optimizer, index, count));
    for (int t = COUNT_OF(types) - 1; t >= 0; t--) {
        if (is_absent(t, index)) {
            assert_ok(instep_optimizer_gradient_absent(optimizer, t));
            continue;
        }
        for (int i = 0; i < COUNT; i++) {
            values[i] = index < count ? gradient_at(t, index, i) : INFINITY;
        }
        instep_tensor view;
        assert_ok(instep_optimizer_view_gradient(optimizer, t, &view));
        write_doubles(test_device, values, view.dtype, view.memory);
        assert_ok(instep_optimizer_gradient_ready(optimizer, t, NULL));
    }
}

static void step_over(instep_optimizer *optimizer, int64_t count, bool gives_padding)
{
    const int64_t end = gives_padding ? (count + test_ranks - 1) / test_ranks * test_ranks : count;
    for (int64_t index = test_rank; index < end; index += test_ranks) {
        assert_ok(index >= test_ranks ? instep_optimizer_accumulate(optimizer) : INSTEP_OK);
        report_micro_batch(optimizer, index, count);
    }
    assert_ok(instep_optimizer_step(optimizer));
}

// From zeros, SGD at a rate of 1 leaves the reduced gradient, with its sign turned.
static void check_sums(instep_optimizer_options options, int64_t count, bool gives_padding)
{
    static double got[COUNT];
    instep_optimizer *optimizer = sgd_optimizer(options);
    for (int t = 0; t < COUNT_OF(types); t++) {
        add(optimizer, zeros((char[]){(char)('a' + t), 0}, COUNT, types[t]));
    }
    assert_ok(instep_optimizer_commit(optimizer));
    step_over(optimizer, count, gives_padding);
    const bool is_exact = options.reproducible && options.reduction == INSTEP_SUM;
    const double divisor = options.reduction == INSTEP_SUM ? 1 : (double)count;
    for (int t = 0; t < COUNT_OF(types); t++) {
        assert_ok(instep_optimizer_read_state(optimizer, t, "master", INSTEP_FP64, COUNT, got));
        for (int i = 0; i < COUNT; i += 7) {
            assert_near(-got[i], plain_sum(t, count, i) / divisor, is_exact ? 0 : 1e-6);
        }
    }
    assert_int_equal(step_count_of(optimizer, COUNT_OF(types) - 1), count > 1);
    instep_optimizer_destroy(optimizer);
}

// Counts that the ranks divide, that they do not, and that leave some with nothing. In the first,
// no rank has a gradient for the last tensor, but for those in padding.
static void check_counts(instep_optimizer_options options)
{
    static const int64_t bucket_bytes[] = {0, 1, 50000};
    static const instep_overlap overlaps[] = {INSTEP_OVERLAP_ON, INSTEP_OVERLAP_OFF};
    const int64_t ranks = test_ranks;
    const int64_t counts[] = {1, ranks, ranks + 1, 2 * ranks + 1, SOME_TURNS * ranks};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        const int turn = i + (int)options.stage + 1 + (options.shard_ranks > 0);
        options.micro_batches = counts[i] == ranks ? 1 : SOME_TURNS;
        options.bucket_bytes = bucket_bytes[turn % COUNT_OF(bucket_bytes)];
        options.overlap = overlaps[turn / 2 % COUNT_OF(overlaps)];
        // Only reproducible mode knows that a rank which gives no index has no micro-batch.
        const bool needs_padding = counts[i] < ranks && !options.reproducible;
        check_sums(options, counts[i], needs_padding || (turn + test_rank) % 2);
    }
}

static instep_optimizer_options reproducible(void **state, instep_reduction reduction)
{
    instep_optimizer_options options = options_of(state);
    options.reproducible = 1;
    options.reduction = reduction;
    return options;
}

static void the_sum_is_that_of_a_plain_loop(void **state)
{
    check_counts(reproducible(state, INSTEP_SUM));
}

static void so_it_is_with_hybrid_sharding(void **state)
{
    instep_optimizer_options options = reproducible(state, INSTEP_SUM);
    for (options.shard_ranks = 2; options.shard_ranks < test_ranks; options.shard_ranks++) {
        if (test_ranks % options.shard_ranks == 0) {
            check_counts(options);
        }
    }
}

static void the_mean_divides_by_the_count(void **state)
{
    check_counts(reproducible(state, INSTEP_MEAN));
}

static void indexes_also_serve_outside_reproducible_mode(void **state)
{
    check_counts(options_of(state));
}

static void each_step_has_a_count_of_its_own(void **state)
{
    instep_optimizer_options options = reproducible(state, INSTEP_MEAN);
    options.micro_batches = SOME_TURNS;
    instep_optimizer *optimizer = sgd_optimizer(options);
    add_and_commit(optimizer, zeros("weight", COUNT, INSTEP_FP32));
    const int counts[] = {2 * test_ranks + 1, 1, test_ranks + 1};
    double expected = 0;
    for (const int *count = counts; count < counts + COUNT_OF(counts); count++) {
        for (int index = test_rank; index < *count; index += test_ranks) {
            assert_ok(index >= test_ranks ? instep_optimizer_accumulate(optimizer) : INSTEP_OK);
            assert_ok(instep_optimizer_set_micro_batch(optimizer, index, *count));
            report_uniform(optimizer, 0, 2 * (float)index + 1);
        }
        assert_ok(instep_optimizer_step(optimizer));
        expected -= *count;
        assert_weights(optimizer, 0, expected);
    }
    instep_optimizer_destroy(optimizer);
}

// The last rank forgets its micro-batch in the first step.
static void a_step_that_lacks_a_micro_batch_is_left_out(void **state)
{
    instep_optimizer *optimizer = sgd_optimizer(reproducible(state, INSTEP_MEAN));
    add_and_commit(optimizer, zeros("weight", COUNT, INSTEP_FP32));
    for (int step = 0; step <= INSTEP_STEPS_IN_FLIGHT; step++) {
        if (step > 0 || test_rank < test_ranks - 1) {
            assert_ok(instep_optimizer_set_micro_batch(optimizer, test_rank, test_ranks));
            report_uniform(optimizer, 0, 1);
        }
        assert_ok(step < INSTEP_STEPS_IN_FLIGHT ? instep_optimizer_step(optimizer) : INSTEP_OK);
    }
    assert_all_fail(instep_optimizer_step(optimizer), INSTEP_ERROR_MISMATCH, "step 1",
                    "micro-batches");
    assert_weights(optimizer, 0, -INSTEP_STEPS_IN_FLIGHT);
    instep_optimizer_destroy(optimizer);
}

// ---- Refusals. After them, the step must go on as if they had not been tried.

static void a_first_turn_is_refused_without_its_index(instep_optimizer *optimizer, int64_t count)
{
    instep_tensor view;
    assert_ok(instep_optimizer_view_gradient(optimizer, 0, &view));
    assert_out_of_order(instep_optimizer_gradient_ready(optimizer, 0, NULL), "set_micro_batch");
    assert_out_of_order(instep_optimizer_gradient_ready(optimizer, INSTEP_ALL, NULL),
                        "set_micro_batch");
    assert_out_of_order(instep_optimizer_accumulate(optimizer), "set_micro_batch");
    assert_refused(instep_optimizer_set_micro_batch(NULL, 0, 1), "null");
    assert_refused(instep_optimizer_set_micro_batch(optimizer, test_rank, 0), "at least 1");
    assert_refused(instep_optimizer_set_micro_batch(optimizer, test_rank, -5), "-5");
    assert_refused(instep_optimizer_set_micro_batch(optimizer, test_rank, 2 * count), "4 turns",
                   "micro_batches is 3");
    assert_refused(instep_optimizer_set_micro_batch(optimizer, test_rank, INT64_MAX),
                   "micro_batches is 3");
    assert_refused(instep_optimizer_set_micro_batch(optimizer, test_rank + 1, count),
                   "round-robin");
    assert_refused(instep_optimizer_set_micro_batch(optimizer, -1, count), "round-robin");
}

static void calls_out_of_turn_are_refused(void **state)
{
    const int64_t count = 2 * (int64_t)test_ranks;
    const int64_t second = test_ranks + test_rank;
    instep_optimizer_options options = reproducible(state, INSTEP_MEAN);
    options.micro_batches = SOME_TURNS;
    instep_optimizer *optimizer = sgd_optimizer(options);
    assert_out_of_order(instep_optimizer_set_micro_batch(optimizer, test_rank, count), "commit");
    add_and_commit(optimizer, zeros("weight", COUNT, INSTEP_FP32));
    a_first_turn_is_refused_without_its_index(optimizer, count);

    assert_ok(instep_optimizer_set_micro_batch(optimizer, test_rank, count));
    assert_out_of_order(instep_optimizer_commit(optimizer), "step");
    report_uniform(optimizer, 0, 1);
    assert_out_of_order(instep_optimizer_set_micro_batch(optimizer, second, count), "accumulate");
    assert_out_of_order(instep_optimizer_step(optimizer), "has not been called");
    assert_ok(instep_optimizer_accumulate(optimizer));

    assert_out_of_order(instep_optimizer_step(optimizer), "has not been called");
    assert_refused(instep_optimizer_set_micro_batch(optimizer, test_rank, count), "turn 1");
    assert_refused(instep_optimizer_set_micro_batch(optimizer, second, count + 1), "count");
    assert_ok(instep_optimizer_set_micro_batch(optimizer, second, count));
    report_uniform(optimizer, 0, 5);
    assert_out_of_order(instep_optimizer_accumulate(optimizer), "last", "instep_optimizer_step");
    assert_ok(instep_optimizer_step(optimizer));
    assert_weights(optimizer, 0, -3);
    instep_optimizer_destroy(optimizer);
}

int run_micro_batch_tests(void)
{
    types[2] = widest_weights();
    const struct CMUnitTest micro_batches[] = {
        AT_EVERY_STAGE(the_sum_is_that_of_a_plain_loop),
        AT_STAGE(the_mean_divides_by_the_count, 1),
        AT_STAGE(indexes_also_serve_outside_reproducible_mode, 1),
        AT_STAGE(indexes_also_serve_outside_reproducible_mode, 2),
        AT_STAGE(each_step_has_a_count_of_its_own, 2),
        AT_STAGE(calls_out_of_turn_are_refused, 1),
    };
    const struct CMUnitTest on_several_ranks[] = {
        AT_STAGE(a_step_that_lacks_a_micro_batch_is_left_out, 1)};
    const struct CMUnitTest hybrid[] = {
        AT_STAGE(so_it_is_with_hybrid_sharding, 1),
        AT_STAGE(so_it_is_with_hybrid_sharding, 3),
    };
    if (ranks_can_form_groups()) {
        return cmocka_run_group_tests(hybrid, NULL, NULL);
    }
    const int failures = cmocka_run_group_tests(micro_batches, NULL, NULL);
    return failures + (test_ranks > 1 ? cmocka_run_group_tests(on_several_ranks, NULL, NULL) : 0);
}

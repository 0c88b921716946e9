// The reduced gradient before the step, on every route: viewing, changing and dropping it.
#include "optimizer/fixture.h"
#include "optimizer/suites.h"

#include <stdlib.h>

enum { COUNT = 2500, TENSORS = 3 };

// Rank r reports r + 1.
static float sum_of_ranks(void)
{
    return (float)(test_ranks * (test_ranks + 1)) / 2;
}

// A bucket for each tensor. The second is narrow, so its sum is of another type.
static instep_optimizer *committed(instep_optimizer_options options)
{
    options.reduction = INSTEP_SUM;
    options.bucket_bytes = 1;
    instep_optimizer *optimizer = sgd_optimizer(options);
    add(optimizer, zeros("a", COUNT, INSTEP_FP32));
    add(optimizer, zeros("b", COUNT, INSTEP_BF16));
    add_and_commit(optimizer, zeros("c", COUNT, INSTEP_FP32));
    return optimizer;
}

// Reports the tensors from the last down to `first`.
static void take_turn(instep_optimizer *optimizer, instep_optimizer_options options, int64_t turn,
                      int first)
{
    assert_ok(turn > 0 ? instep_optimizer_accumulate(optimizer) : INSTEP_OK);
    assert_ok(instep_optimizer_set_micro_batch(optimizer, turn * test_ranks + test_rank,
                                               options.micro_batches * test_ranks));
    for (int t = TENSORS - 1; t >= first; t--) {
        report_uniform(optimizer, t, (float)test_rank + 1);
    }
}

// Returns the sum that every element should then have.
static float take_all_turns(instep_optimizer *optimizer, instep_optimizer_options options)
{
    for (int64_t turn = 0; turn < options.micro_batches; turn++) {
        take_turn(optimizer, options, turn, 0);
    }
    return (float)options.micro_batches * sum_of_ranks();
}

static void on_every_route(void **state, void (*check)(instep_optimizer_options))
{
    instep_optimizer_options options = options_of(state);
    options.shard_ranks = ranks_can_form_groups() ? 2 : 0;
    for (int way = 0; way < 4; way++) {
        options.micro_batches = 1 + way % 2;
        options.overlap = way == 2 ? INSTEP_OVERLAP_OFF : INSTEP_OVERLAP_ON;
        options.reproducible = way == 3;
        check(options);
    }
}

// Checks this rank's segment, and puts each element's index there, modulo 100.
static void number_the_elements(instep_optimizer *optimizer, int tensor, float sum)
{
    instep_tensor view;
    int64_t begin = -1;
    assert_ok(instep_optimizer_view_reduced(optimizer, tensor, &view, &begin));
    float *values = read_floats(test_device, view.dtype, view.memory);
    for (int64_t i = 0; i < view.shape[0]; i++) {
        assert_near(values[i], sum, 0);
        values[i] = (float)((begin + i) % 100);
    }
    write_floats(test_device, values, view.dtype, view.memory);
    free(values);
}

static void check_edits(instep_optimizer_options options)
{
    instep_optimizer *optimizer = committed(options);
    const float sum = take_all_turns(optimizer, options);
    for (int t = 0; t < TENSORS; t++) {
        assert_ok(instep_optimizer_reduce(optimizer));
        number_the_elements(optimizer, t, sum);
    }
    assert_ok(instep_optimizer_step(optimizer));
    for (int t = 0; t < TENSORS; t++) {
        float *masters = state_of(optimizer, t, "master");
        for (int i = 0; i < COUNT; i++) {
            assert_near(masters[i], -(i % 100), 0);
        }
        free(masters);
    }
    instep_optimizer_destroy(optimizer);
}

static void the_step_reads_what_the_segments_hold(void **state)
{
    on_every_route(state, check_edits);
}

static void check_restarts(instep_optimizer_options options)
{
    instep_optimizer *optimizer = committed(options);
    // As after a pass that failed at another point on each rank.
    for (int64_t turn = 0; turn < options.micro_batches; turn++) {
        const bool is_last = turn + 1 == options.micro_batches;
        take_turn(optimizer, options, turn, is_last ? 2 * test_rank % (TENSORS + 1) : 0);
    }
    assert_ok(instep_optimizer_drop_gradient(optimizer, INSTEP_ALL));
    take_all_turns(optimizer, options);
    assert_ok(instep_optimizer_reduce(optimizer));
    assert_ok(instep_optimizer_drop_gradient(optimizer, INSTEP_ALL));
    assert_ok(instep_optimizer_commit(optimizer)); // No step is under way.

    const float sum = take_all_turns(optimizer, options);
    assert_ok(instep_optimizer_step(optimizer));
    for (int t = 0; t < TENSORS; t++) {
        assert_state(optimizer, t, "master", -sum);
    }
    assert_int_equal(statistics_of(optimizer).steps, 1);
    instep_optimizer_destroy(optimizer);
}

static void a_dropped_step_starts_again(void **state)
{
    on_every_route(state, check_restarts);
}

static void check_single_drops(instep_optimizer_options options)
{
    instep_optimizer *optimizer = committed(options);
    assert_ok(instep_optimizer_set(optimizer, INSTEP_ALL, "max_grad_norm", 1e9));
    take_turn(optimizer, options, 0, 0);
    assert_ok(instep_optimizer_drop_gradient(optimizer, 1));
    const bool goes_on = options.micro_batches > 1;
    if (goes_on) {
        take_turn(optimizer, options, 1, 0);
    }
    assert_ok(instep_optimizer_reduce(optimizer));
    assert_ok(instep_optimizer_drop_gradient(optimizer, 2));
    assert_ok(instep_optimizer_step(optimizer));

    const double sum = sum_of_ranks();
    assert_state(optimizer, 0, "master", -sum * (double)options.micro_batches);
    assert_state(optimizer, 1, "master", -sum * goes_on);
    assert_int_equal(step_count_of(optimizer, 1), goes_on);
    assert_int_equal(step_count_of(optimizer, 2), 0);
    const double norm = statistics_of(optimizer).gradient_norm;
    assert_near(norm * norm / (COUNT * sum * sum), goes_on ? 5 : 1, 1e-5);
    instep_optimizer_destroy(optimizer);
}

static void one_dropped_gradient_counts_as_absent(void **state)
{
    on_every_route(state, check_single_drops);
}

static void calls_out_of_order_are_refused(void **state)
{
    instep_optimizer_options options = options_of(state);
    options.micro_batches = 2;
    instep_optimizer *optimizer = committed(options);
    instep_parameter frozen = zeros("frozen", 1, INSTEP_FP32);
    frozen.frozen = true;
    add_and_commit(optimizer, frozen);
    instep_tensor view;
    assert_out_of_order(instep_optimizer_view_reduced(optimizer, 0, &view, NULL), "reduce first");
    assert_ok(instep_optimizer_reduce(optimizer));
    assert_refused(instep_optimizer_view_reduced(optimizer, TENSORS, &view, NULL), "is frozen");
    assert_refused(instep_optimizer_drop_gradient(optimizer, TENSORS + 1), "4");
    assert_out_of_order(instep_optimizer_view_gradient(optimizer, 0, &view), "has ended");
    assert_out_of_order(instep_optimizer_gradient_ready(optimizer, INSTEP_ALL, NULL), "has ended");
    assert_out_of_order(instep_optimizer_accumulate(optimizer), "has ended");
    assert_ok(instep_optimizer_step(optimizer));
    assert_out_of_order(instep_optimizer_view_reduced(optimizer, 0, &view, NULL), "reduce first");
    instep_optimizer_destroy(optimizer);
}

// As a garbage collector does. Rank 0's channel is free while the others still hold theirs.
static void ranks_may_destroy_at_different_times(void **state)
{
    instep_optimizer_options options = options_of(state);
    options.micro_batches = 1;
    instep_optimizer *discarded = committed(options);
    take_turn(discarded, options, 0, 1);
    for (int round = 0; round < 2; round++) {
        if (round == (test_rank > 0)) {
            instep_optimizer_destroy(discarded);
        }
        instep_optimizer *optimizer = committed(options);
        const float sum = take_all_turns(optimizer, options);
        assert_ok(instep_optimizer_step(optimizer));
        assert_state(optimizer, 0, "master", -sum);
        instep_optimizer_destroy(optimizer);
    }
}

int run_reduced_tests(void)
{
    const struct CMUnitTest reduced[] = {
        AT_EVERY_STAGE(the_step_reads_what_the_segments_hold),
        BELOW_STAGE_3(a_dropped_step_starts_again),
        BELOW_STAGE_3(one_dropped_gradient_counts_as_absent),
        AT_STAGE(calls_out_of_order_are_refused, 2),
        AT_STAGE(ranks_may_destroy_at_different_times, 1),
        AT_STAGE(ranks_may_destroy_at_different_times, 2),
    };
    return cmocka_run_group_tests(reduced, NULL, NULL);
}

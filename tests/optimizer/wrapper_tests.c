// Lookahead, the average of the weights and SAM, by hand and around SGD at a rate of 1.
#include "optimizer/fixture.h"
#include "optimizer/suites.h"

#include <math.h>
#include <stdlib.h>

enum { SIDE = 50, COUNT = SIDE * SIDE }; // A gradient of ones has a norm of SIDE.

// The weights are bf16 zeros, with exact masters.
static instep_optimizer *wrapped_zeros(instep_optimizer_options options, const setting *settings)
{
    instep_optimizer *optimizer = wrapped_sgd(options, settings);
    assert_ok(instep_optimizer_set(optimizer, 0, "sam_rho", SIDE));
    instep_parameter parameter = zeros("weight", COUNT, INSTEP_BF16);
    parameter.gradient_dtype = INSTEP_FP32;
    add_and_commit(optimizer, parameter);
    return optimizer;
}

static void perturb_with(instep_optimizer *optimizer, float gradient)
{
    report_uniform(optimizer, 0, gradient);
    assert_ok(instep_optimizer_perturb(optimizer));
}

// A master that bf16 cannot hold, and the weight that shows of it.
static const float odd_master = 1 + 0x1p-10F;

static void assert_odd_master(instep_optimizer *optimizer)
{
    assert_state(optimizer, 0, "master", odd_master);
    assert_weights(optimizer, 0, 1);
}

static void only_steps_that_update_a_tensor_count(void **state)
{
    instep_optimizer *optimizer =
        wrapped_zeros(options_of(state), SETTINGS({"lookahead_steps", 2}));
    step_with(optimizer, 4);
    step_with(optimizer, NAN);
    assert_ok(instep_optimizer_step(optimizer));
    assert_weights(optimizer, 0, -4);
    assert_state(optimizer, 0, "slow_weights", 0);
    assert_state(optimizer, 0, "average", -4);
    step_with(optimizer, 12);
    assert_weights(optimizer, 0, -8);
    assert_state(optimizer, 0, "slow_weights", -8);
    assert_state(optimizer, 0, "average", -5);
    instep_optimizer_destroy(optimizer);
}

static void the_average_is_swapped_in_and_out_with_no_step_between(void **state)
{
    instep_optimizer *optimizer = wrapped_zeros(options_of(state), NULL);
    assert_out_of_order(instep_optimizer_swap_out_average(optimizer), "swap");
    step_with(optimizer, -9);
    step_with(optimizer, 9 - odd_master);
    assert_ok(instep_optimizer_swap_in_average(optimizer));
    assert_weights(optimizer, 0, 7);
    instep_tensor view;
    assert_out_of_order(instep_optimizer_view_gradient(optimizer, 0, &view), "swap_out");
    assert_out_of_order(instep_optimizer_step(optimizer), "swap_out");
    assert_out_of_order(instep_optimizer_perturb(optimizer), "swap_out");
    assert_out_of_order(instep_optimizer_swap_in_average(optimizer), "swap_out");
    assert_out_of_order(instep_optimizer_weights_changed(optimizer), "swap_out");
    assert_out_of_order(instep_optimizer_commit(optimizer), "swap_out");
    assert_weights(optimizer, 0, 7);
    assert_ok(instep_optimizer_swap_out_average(optimizer));
    assert_odd_master(optimizer);
    step_with(optimizer, 1);
    assert_weights(optimizer, 0, odd_master - 1);
    instep_optimizer_destroy(optimizer);
}

static void before_the_first_step_the_average_is_the_weights(void **state)
{
    instep_optimizer *optimizer = wrapped_zeros(options_of(state), NULL);
    float *threes = repeated(3, COUNT);
    write_floats(test_device, threes, INSTEP_BF16, weights_of(optimizer, 0).memory);
    assert_ok(instep_optimizer_weights_changed(optimizer));
    assert_ok(instep_optimizer_swap_in_average(optimizer));
    assert_weights(optimizer, 0, 3);
    free(threes);
    instep_optimizer_destroy(optimizer);
}

static void sam_goes_uphill_unclipped_and_steps_from_where_it_was(void **state)
{
    instep_optimizer *optimizer =
        wrapped_zeros(options_of(state), SETTINGS({"maximize", 1}, {"max_grad_norm", 4 * SIDE},
                                                  {"max_grad_value", 2}));
    step_with(optimizer, odd_master);
    perturb_with(optimizer, 100);
    assert_weights(optimizer, 0, 2);
    assert_int_equal(statistics_of(optimizer).steps, 1);
    assert_out_of_order(instep_optimizer_perturb(optimizer), "step");
    assert_out_of_order(instep_optimizer_swap_in_average(optimizer), "step");
    step_with(optimizer, -1);
    assert_weights(optimizer, 0, odd_master - 1);
    assert_int_equal(step_count_of(optimizer, 0), 2);
    instep_optimizer_destroy(optimizer);
}

static void sam_comes_back_from_a_step_that_is_skipped_or_empty(void **state)
{
    instep_optimizer *optimizer = wrapped_zeros(options_of(state), NULL);
    step_with(optimizer, -odd_master);
    perturb_with(optimizer, 1);
    step_with(optimizer, test_rank == 0 ? NAN : 1);
    assert_int_equal(statistics_of(optimizer).skipped_steps, 1);
    assert_odd_master(optimizer);
    perturb_with(optimizer, 1);
    assert_ok(instep_optimizer_step(optimizer));
    assert_odd_master(optimizer);
    instep_optimizer_destroy(optimizer);
}

static void sam_stays_put_without_a_direction(void **state)
{
    instep_optimizer *optimizer =
        wrapped_zeros(options_of(state), SETTINGS({"loss_scaling", 1}, {"init_scale", 4}));
    const float gradients[] = {0, NAN, INFINITY};
    for (int i = 0; i < COUNT_OF(gradients); i++) {
        perturb_with(optimizer, test_rank == 0 ? gradients[i] : 0);
        assert_weights(optimizer, 0, -i);
        step_with(optimizer, 4);
    }
    assert_int_equal(statistics_of(optimizer).skipped_steps, 0);
    assert_near(statistics_of(optimizer).loss_scale, 4, 0);
    instep_optimizer_destroy(optimizer);
}

static void each_half_of_sam_adds_up_its_own_micro_batches(void **state)
{
    instep_optimizer_options options = options_of(state);
    options.micro_batches = 2;
    instep_optimizer *optimizer = wrapped_zeros(options, NULL);
    report_uniform(optimizer, 0, -5);
    assert_ok(instep_optimizer_accumulate(optimizer));
    perturb_with(optimizer, 1);
    assert_weights(optimizer, 0, -1);
    report_uniform(optimizer, 0, 2);
    assert_ok(instep_optimizer_accumulate(optimizer));
    assert_weights(optimizer, 0, -1);
    step_with(optimizer, 4);
    assert_weights(optimizer, 0, -3);
    instep_optimizer_destroy(optimizer);
}

// Each weight moves by an eighth of its last place.
static void sam_moves_weights_without_a_master_on_average(void **state)
{
    instep_optimizer_options options = options_of(state);
    options.master = INSTEP_MASTER_NONE;
    instep_optimizer *optimizer =
        optimizer_with(options, "sgd", SETTINGS({"sam_rho", SIDE * 0x1p-10}));
    add_and_commit(optimizer, ones("weight", COUNT, INSTEP_BF16));
    perturb_with(optimizer, 1);
    float *weights = read_floats(test_device, INSTEP_BF16, weights_of(optimizer, 0).memory);
    double moved = 0;
    for (int i = 0; i < COUNT; i++) {
        moved += weights[i] - 1;
    }
    assert_near(moved / COUNT, 0x1p-10, 0.25 * 0x1p-10);
    free(weights);
    instep_optimizer_destroy(optimizer);
}

static void a_schedule_free_average_needs_a_master(void **state)
{
    instep_optimizer *optimizer = optimizer_with(options_of(state), "adamw_schedulefree", NULL);
    instep_parameter weight = ones("weight", COUNT, INSTEP_BF16);
    weight.master = INSTEP_MASTER_NONE;
    assert_fails(instep_optimizer_add_parameter(optimizer, &weight, NULL), INSTEP_ERROR_UNSUPPORTED,
                 "weight", "adamw_schedulefree", "master");
    instep_optimizer_destroy(optimizer);
}

int run_wrapper_tests(void)
{
    const struct CMUnitTest wrappers[] = {
        cmocka_unit_test(only_steps_that_update_a_tensor_count),
        AT_EVERY_STAGE(the_average_is_swapped_in_and_out_with_no_step_between),
        cmocka_unit_test(before_the_first_step_the_average_is_the_weights),
        AT_EVERY_STAGE(sam_goes_uphill_unclipped_and_steps_from_where_it_was),
        AT_EVERY_STAGE(sam_comes_back_from_a_step_that_is_skipped_or_empty),
        cmocka_unit_test(sam_stays_put_without_a_direction),
        cmocka_unit_test(sam_moves_weights_without_a_master_on_average),
        cmocka_unit_test(a_schedule_free_average_needs_a_master),
        AT_EVERY_STAGE(each_half_of_sam_adds_up_its_own_micro_batches),
    };
    return cmocka_run_group_tests(wrappers, NULL, NULL);
}

// Writing to a unit's weights, and what stands in for them.
#include "optimizer/layers.h"
#include "optimizer/suites.h"

#include <math.h>

static void step_layers(instep_optimizer *optimizer, float gradient)
{
    report_layers(optimizer, gradient);
    assert_ok(instep_optimizer_step(optimizer));
}

static void change_layer(instep_optimizer *optimizer, int layer, float value)
{
    assert_ok(instep_optimizer_gather(optimizer, layer));
    fill_weights(optimizer, layer, test_rank == 0 ? value : -1);
    assert_ok(instep_optimizer_unit_changed(optimizer, layer));
    assert_weights(optimizer, layer, value);
    assert_ok(instep_optimizer_release(optimizer, layer));
}

static instep_optimizer *started_by_unit(instep_optimizer *optimizer)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        instep_parameter added = zeros((char[]){(char)('a' + layer), 0}, LAYER_COUNT, INSTEP_BF16);
        added.gradient_dtype = INSTEP_FP32;
        added.unit = layer;
        add(optimizer, added);
    }
    assert_ok(instep_optimizer_commit(optimizer));
    assert_layer(optimizer, LAYERS - 1, 0);
    for (int layer = 0; layer < LAYERS; layer++) {
        change_layer(optimizer, layer, (float)layer + 1);
    }
    return optimizer;
}

static void a_model_started_by_unit_trains_as_one_started_whole(void **state)
{
    static const char *const names[] = {"master", "slow_weights", "average"};
    const setting *settings = SETTINGS({"lookahead_steps", 2});
    instep_optimizer *pair[] = {with_layers(wrapped_sgd(options_of(state), settings), INSTEP_BF16),
                                started_by_unit(wrapped_sgd(options_of(state), settings))};
    for (int step = 0; step < 3; step++) {
        step_layers(pair[0], 0.3F);
        step_layers(pair[1], 0.3F);
    }
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int i = 0; i < COUNT_OF(names); i++) {
            static float values[2][LAYER_COUNT];
            for (int way = 0; way < 2; way++) {
                assert_ok(instep_optimizer_read_state(pair[way], layer, names[i], INSTEP_FP32,
                                                      LAYER_COUNT, values[way]));
            }
            assert_memory_equal(values[0], values[1], sizeof values[0]);
        }
    }
    assert_ok(instep_optimizer_gather(pair[1], 2));
    assert_state(pair[1], 2, "master", 3 - 2 * 0.3);
    instep_optimizer_destroy(pair[0]);
    instep_optimizer_destroy(pair[1]);
}

static void a_change_leaves_other_units_remainders_and_lookahead(void **state)
{
    const float nudge = 0x1p-10F; // bf16 cannot hold it beside these weights.
    instep_optimizer *optimizer =
        with_layers(wrapped_sgd(options_of(state), SETTINGS({"lookahead_steps", 9})), INSTEP_BF16);
    step_layers(optimizer, -8 - nudge);
    assert_ok(instep_optimizer_gather(optimizer, 2));
    change_layer(optimizer, 1, 7);
    assert_ok(instep_optimizer_gather(optimizer, 1));
    assert_state(optimizer, 1, "master", 7);
    assert_state(optimizer, 1, "slow_weights", 7);
    assert_state(optimizer, 2, "master", 11 + nudge);
    assert_state(optimizer, 2, "slow_weights", 3);
    assert_ok(instep_optimizer_release(optimizer, INSTEP_ALL));
    assert_ok(instep_optimizer_gather(optimizer, 0));
    assert_state(optimizer, 0, "master", 9 + nudge);
    assert_state(optimizer, 0, "slow_weights", 1);
    instep_optimizer_destroy(optimizer);
}

static void a_change_must_be_told_before_the_release(void **state)
{
    instep_optimizer *optimizer = with_layers(sgd_optimizer(options_of(state)), INSTEP_FP32);
    assert_out_of_order(instep_optimizer_unit_changed(optimizer, 1), "unit 1", "released");
    assert_ok(instep_optimizer_prefetch(optimizer, 1));
    assert_out_of_order(instep_optimizer_unit_changed(optimizer, 1), "unit 1", "released");
    assert_refused(instep_optimizer_unit_changed(optimizer, INSTEP_ALL), "no unit -1");
    assert_layer(optimizer, 1, 2);
    instep_optimizer_destroy(optimizer);
}

static void weights_changed_takes_the_gathered_units_and_keeps_the_rest(void **state)
{
    instep_optimizer *optimizer = with_layers(sgd_optimizer(options_of(state)), INSTEP_FP32);
    assert_ok(instep_optimizer_gather(optimizer, 2));
    fill_weights(optimizer, 2, test_rank == 0 ? 7 : -1);
    assert_ok(instep_optimizer_prefetch(optimizer, 3));
    assert_ok(instep_optimizer_weights_changed(optimizer));
    assert_ok(instep_optimizer_release(optimizer, INSTEP_ALL));
    for (int layer = 0; layer < LAYERS; layer++) {
        assert_layer(optimizer, layer, layer == 2 ? 7 : layer + 1);
    }
    instep_optimizer_destroy(optimizer);
}

static void initial_values_count_only_if_rank_0_gives_them(void **state)
{
    for (int giver = 0; giver < 2; giver++) {
        instep_optimizer *optimizer = sgd_optimizer(options_of(state));
        add(optimizer, (test_rank == giver ? ones : zeros)("weight", LAYER_COUNT, INSTEP_FP32));
        add_and_commit(optimizer, (test_rank > 0 ? ones : zeros)("bias", LAYER_COUNT, INSTEP_FP32));
        assert_weights(optimizer, 0, giver == 0);
        assert_weights(optimizer, 1, 0);
        instep_optimizer_destroy(optimizer);
    }
}

// A unit that was gathered or prefetched before must not show what it held then.
static void gathers_follow_the_average_and_sam(void **state)
{
    instep_optimizer *optimizer = with_layers(wrapped_sgd(options_of(state), NULL), INSTEP_BF16);
    step_layers(optimizer, -8);
    step_layers(optimizer, 8);
    assert_ok(instep_optimizer_gather(optimizer, 0));
    assert_ok(instep_optimizer_prefetch(optimizer, 1));
    assert_ok(instep_optimizer_swap_in_average(optimizer));
    assert_layer(optimizer, 1, 8);
    assert_ok(instep_optimizer_gather(optimizer, 0));
    assert_weights(optimizer, 0, 7);
    assert_out_of_order(instep_optimizer_unit_changed(optimizer, 0), "swap_out");
    assert_ok(instep_optimizer_swap_out_average(optimizer));
    assert_layer(optimizer, 0, 1);

    // So that gradients of 1 move each weight by 1.
    assert_ok(instep_optimizer_set(optimizer, 0, "sam_rho", sqrt(LAYERS * LAYER_COUNT)));
    assert_ok(instep_optimizer_gather(optimizer, 3));
    report_layers(optimizer, 1);
    assert_ok(instep_optimizer_perturb(optimizer));
    assert_ok(instep_optimizer_gather(optimizer, 3));
    assert_weights(optimizer, 3, 5);
    assert_out_of_order(instep_optimizer_unit_changed(optimizer, 3), "perturbed");
    step_layers(optimizer, 2);
    assert_layer(optimizer, 3, 2);
    instep_optimizer_destroy(optimizer);
}

int run_unit_change_tests(void)
{
    const struct CMUnitTest changes[] = {
        AT_EVERY_STAGE(a_model_started_by_unit_trains_as_one_started_whole),
        AT_EVERY_STAGE(a_change_leaves_other_units_remainders_and_lookahead),
        AT_STAGE(a_change_must_be_told_before_the_release, 3),
        AT_STAGE(weights_changed_takes_the_gathered_units_and_keeps_the_rest, 3),
        AT_EVERY_STAGE(initial_values_count_only_if_rank_0_gives_them),
        AT_STAGE(gathers_follow_the_average_and_sam, 3),
    };
    return cmocka_run_group_tests(changes, NULL, NULL);
}

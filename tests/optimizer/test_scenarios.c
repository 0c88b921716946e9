// test_scenarios [PATTERN]: drawn scenarios, against the reference and against each other.
#include "optimizer/repertoire.h"
#include "optimizer/same_bits.h"
#include "optimizer/trial.h"
#include "support/checks.h"

static void run_drawn(int count, repertoire range)
{
    for (int i = 0; i < count; i++) {
        trial_against_reference(test_world,
                                scenario_draw(1000 * test_ranks + i, test_ranks, range));
    }
}

static void scenarios_agree_with_the_reference(void **state)
{
    (void)state;
    if (kernels_come_cheap()) {
        run_drawn(test_ranks == 1 ? 180 : test_ranks <= 4 ? 36 : 12, ANY_KERNELS);
        return;
    }
    run_drawn(test_ranks == 1 ? 100 : ranks_share_a_gpu() ? 3 : 12, FEW_KERNELS);
}

static void scenarios_agree_when_messages_are_short(void **state)
{
    (void)state;
    // No multiple of a vector or of a shard's block.
    const instep_world_options options = {.size = sizeof options, .message_bytes = 4004};
    instep_world *world = NULL;
    assert_ok(instep_world_create(&options, &world));
    for (int seed = 0; seed < 3; seed++) {
        trial_against_reference(world,
                                scenario_draw(10 * test_ranks + seed, test_ranks, FEW_KERNELS));
    }
    instep_world_destroy(world);
}

static scenario draw_clipped_scenario(int index)
{
    const repertoire range = kernels_come_cheap() && index % 2 ? ANY_KERNELS : FEW_KERNELS;
    scenario script = scenario_draw(100 * test_ranks + index, test_ranks, range);
    script.options.reduction = index % 2 == 0 ? INSTEP_SUM : INSTEP_MEAN;
    script.uneven = false;
    script.limits.max_norm = 1;
    if (index == 1 && test_ranks == 1) {
        script.tensors[0].count = 200003; // Enough to be shared out among threads.
    }
    return script;
}

static void scenarios_have_the_same_bits_in_every_layout(void **state)
{
    (void)state;
    scenario scripts[6];
    const int count = test_ranks == 1 ? COUNT_OF(scripts) : ranks_share_a_gpu() ? 1 : 2;
    for (int i = 0; i < count; i++) {
        scripts[i] = draw_clipped_scenario(i);
    }
    check_same_bits(scripts, count);
}

static void a_world_of_one_on_this_backend_gives_the_same_bits(void **state)
{
    (void)state;
    check_same_bits_in_a_world_of_one(draw_clipped_scenario(0));
}

static fingerprint bits_with_weights_in(instep_dtype dtype, int seed)
{
    scenario script = scenario_draw(seed, test_ranks, FEW_KERNELS);
    for (scenario_tensor *tensor = script.tensors; tensor < script.tensors + MAX_TENSORS;
         tensor++) {
        if (!script.groups[tensor->group].pinned.dtype) {
            tensor->held.dtype = dtype;
        }
    }
    return trial_against_reference(test_world, script);
}

static void exact_masters_are_those_of_an_fp32_run(void **state)
{
    (void)state;
    for (int seed = 0; seed < 4; seed++) {
        const uint64_t full = bits_with_weights_in(INSTEP_FP32, seed).held;
        assert_int_equal(bits_with_weights_in(INSTEP_BF16, seed).held, full);
        if (kernels_come_cheap()) {
            assert_int_equal(bits_with_weights_in(INSTEP_FP16, seed).held, full);
        }
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest scenarios[] = {
        cmocka_unit_test(scenarios_agree_with_the_reference),
        cmocka_unit_test(scenarios_have_the_same_bits_in_every_layout),
    };
    const struct CMUnitTest masters[] = {cmocka_unit_test(exact_masters_are_those_of_an_fp32_run)};
    const struct CMUnitTest over_mpi[] = {
        cmocka_unit_test(scenarios_agree_when_messages_are_short),
        cmocka_unit_test(a_world_of_one_on_this_backend_gives_the_same_bits),
    };
    harness_start_with_pattern(argc, argv);
    int failures = cmocka_run_group_tests(scenarios, NULL, NULL);
    if (test_ranks == 1) {
        failures += cmocka_run_group_tests(masters, NULL, NULL);
    } else if (test_world_info().transport == INSTEP_TRANSPORT_MPI && !ranks_share_a_gpu()) {
        failures += cmocka_run_group_tests(over_mpi, NULL, NULL);
    }
    return harness_finish(failures);
}

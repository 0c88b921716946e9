// Drawn scenarios against the reference.
#include "optimizer/repertoire.h"
#include "optimizer/suites.h"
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
    if (test_world_info().backend == INSTEP_BACKEND_CPU) {
        run_drawn(test_ranks == 1 ? 270 : 36, ANY_KERNELS);
        return;
    }
    run_drawn(test_ranks == 1 ? 100 : ranks_share_a_gpu() ? 3 : 12, FEW_KERNELS);
    run_drawn(kernels_come_cheap() ? 18 : 0, ANY_KERNELS);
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

int run_scenario_tests(void)
{
    const struct CMUnitTest scenarios[] = {cmocka_unit_test(scenarios_agree_with_the_reference)};
    const struct CMUnitTest over_mpi[] = {
        cmocka_unit_test(scenarios_agree_when_messages_are_short)};
    int failures = cmocka_run_group_tests(scenarios, NULL, NULL);
    if (test_world_info().transport == INSTEP_TRANSPORT_MPI && !ranks_share_a_gpu()) {
        failures += cmocka_run_group_tests(over_mpi, NULL, NULL);
    }
    return failures;
}

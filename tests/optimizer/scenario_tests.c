// Drawn scenarios against the reference.
#include "optimizer/suites.h"
#include "optimizer/trial.h"
#include "support/checks.h"

static int scenario_count(void)
{
    if (test_ranks == 1) {
        return 150;
    }
    if (ranks_share_a_gpu()) {
        return 3;
    }
    return test_world_info().backend == INSTEP_BACKEND_CPU ? 45 : 12;
}

static void scenarios_agree_with_the_reference(void **state)
{
    (void)state;
    const int count = scenario_count();
    for (int i = 0; i < count; i++) {
        trial_of_seed(test_world, 1000 * test_ranks + i);
    }
}

static void scenarios_agree_when_messages_are_short(void **state)
{
    (void)state;
    // No multiple of a vector or of a shard's block.
    const instep_world_options options = {.size = sizeof options, .message_bytes = 4004};
    instep_world *world = NULL;
    assert_ok(instep_world_create(&options, &world));
    for (int seed = 0; seed < 3; seed++) {
        trial_of_seed(world, 10 * test_ranks + seed);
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

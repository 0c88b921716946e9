// What <instep/topology.h> refuses, and that it is a good guest. test_command.c has its results.
#include "placement/machines.h"
#include "support/harness.h"

#include <signal.h>

static void bad_arguments_are_refused(void **state)
{
    (void)state;
    instep_topology *topology = NULL;
    instep_topology_options options = {.size = sizeof options, .xml_file = write_server()};
    assert_fails(instep_topology_create(&options, NULL), INSTEP_ERROR_ARGUMENT, "topology");
    options.ranks = -1;
    assert_fails(instep_topology_create(&options, &topology), INSTEP_ERROR_ARGUMENT, "-1 ranks");
    options.ranks = 5;
    options.share_gpu = (instep_switch)2;
    assert_fails(instep_topology_create(&options, &topology), INSTEP_ERROR_ARGUMENT, "share_gpu");
    options.share_gpu = INSTEP_OFF;
    assert_fails(instep_topology_create(&options, &topology), INSTEP_ERROR_UNAVAILABLE, "0, 1");
    assert_null(topology);

    options.ranks = 1;
    assert_ok(instep_topology_create(&options, &topology));
    instep_placement placement = {.size = sizeof placement};
    int32_t cpus[4];
    assert_fails(instep_topology_get_placement(topology, 1, &placement), INSTEP_ERROR_ARGUMENT,
                 "no rank 1");
    assert_fails(instep_topology_get_cpus(topology, 0, 3, cpus), INSTEP_ERROR_ARGUMENT, "4 CPUs");
    assert_ok(instep_topology_get_cpus(topology, 0, 4, cpus));
    assert_memory_equal(cpus, ((const int32_t[]){2, 3, 10, 11}), sizeof cpus);
    instep_topology_destroy(topology);
}

static void ignore(int number)
{
    (void)number;
}

static void looking_at_this_machine_keeps_signal_handlers(void **state)
{
    (void)state;
    static const int numbers[] = {SIGUSR1, SIGUSR2, SIGTERM, SIGINT};
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        signal(numbers[i], ignore);
    }
    instep_topology *topology = NULL;
    assert_ok(instep_topology_create(NULL, &topology));
    instep_topology_destroy(topology);
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        assert_true(signal(numbers[i], SIG_DFL) == ignore);
    }
}

static void libraries_are_numbered_from_0(void **state)
{
    (void)state;
    instep_library_info info = {.size = sizeof info};
    assert_fails(instep_library_get_info(-1, &info), INSTEP_ERROR_ARGUMENT, "no library -1");
    assert_fails(instep_library_get_info(instep_library_count(), &info), INSTEP_ERROR_ARGUMENT,
                 "no library");
    assert_ok(instep_library_get_info(0, &info));
    assert_string_equal(info.name, "MPI");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(looking_at_this_machine_keeps_signal_handlers),
        cmocka_unit_test(libraries_are_numbered_from_0),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}

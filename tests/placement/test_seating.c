// Ranks that a launcher has bound, on the server of machines.h.
#include "collective/affinity/seating.h"
#include "placement/machines.h"
#include "placement/requests.h"
#include "support/harness.h"

#include <stdlib.h>

enum { MOST_RANKS = 12 };

static machine server;
static device_list visible;
static rank_request requests[MOST_RANKS];
static seating result;

static int open_server(void **state)
{
    (void)state;
    assert_ok(machine_open(write_server(), true, &server));
    assert_ok(machine_list_gpus(&server, &visible));
    return 0;
}

static int close_server(void **state)
{
    (void)state;
    machine_close(&server);
    free(result.seats);
    result.seats = NULL;
    return 0;
}

static void seat_list(bool binds, const char *const *masks)
{
    int ranks = 0;
    for (; masks[ranks]; ranks++) {
        requests[ranks] = (rank_request){
            .wanted = -1, .binds = binds, .cpus = cpus(masks[ranks]), .visible = visible};
        measure_distances(&server, &requests[ranks]);
    }
    free(result.seats);
    assert_ok(seat_ranks(&server, "server", ranks, requests, false, &result));
}

// One rank for each list of CPUs.
#define SEAT(binds, ...) seat_list(binds, (const char *[]){__VA_ARGS__, NULL})

#define assert_seat(rank, gpu, node, core_count, list)                                             \
    do {                                                                                           \
        assert_string_equal(visible.devices[result.seats[rank].device].pci_address, gpu);          \
        assert_int_equal(result.seats[rank].numa_node, node);                                      \
        assert_int_equal(result.seats[rank].cores, core_count);                                    \
        assert_cpus(result.seats[rank].cpus, list);                                                \
    } while (0)

static void use_the_cpu(void)
{
    visible = (device_list){.count = 1};
}

static void each_rank_gets_the_gpu_by_its_cpus(void **state)
{
    (void)state;
    SEAT(false, "6,14", "2", "4-5", "3");
    assert_seat(0, "0001:0a:00.0", 3, 1, "6,14");
    assert_seat(1, "0000:34:00.0", 1, 1, "2");
    assert_seat(2, "0000:9e:00.0", 2, 2, "4-5");
    assert_seat(3, "0000:36:00.0", 1, 1, "3");
}

static void the_same_package_is_next_best(void **state)
{
    (void)state;
    SEAT(true, "4", "5");
    assert_seat(0, "0000:9e:00.0", 2, 1, "4");
    assert_seat(1, "0001:0a:00.0", 3, 1, "5");
    assert_false(result.seats[0].is_far);
    assert_true(result.seats[1].is_far);
}

static void binding_stays_inside_the_launchers_mask(void **state)
{
    (void)state;
    SEAT(true, "0-3", "0-3", "0,7,15");
    assert_seat(0, "0000:34:00.0", 1, 1, "2");
    assert_seat(1, "0000:36:00.0", 1, 1, "3");
    assert_seat(2, "0001:0a:00.0", 3, 1, "7,15");
}

static void without_binding_ranks_divide_all_that_they_were_given(void **state)
{
    (void)state;
    SEAT(false, "0-15", "0-15");
    assert_seat(0, "0000:34:00.0", 1, 4, "0-3,8-11");
    assert_seat(1, "0000:36:00.0", 1, 4, "4-7,12-15");
}

static void a_gpu_that_hwloc_does_not_know_has_no_node(void **state)
{
    (void)state;
    visible.count = 0;
    add_gpu(&visible, "GPU-aaaa", "0000:ff:00.0");
    add_gpu(&visible, "GPU-bbbb", "");
    SEAT(true, "0-15", "0-15");
    assert_seat(0, "", -1, 4, "0-3,8-11");
    assert_seat(1, "0000:ff:00.0", -1, 4, "4-7,12-15");
}

static void cores_are_dealt_whole_and_evenly(void **state)
{
    (void)state;
    use_the_cpu();
    SEAT(true, "0-15", "0-15", "0-15");
    assert_seat(0, "", 0, 2, "0-1,8-9");
    assert_seat(1, "", -1, 3, "2-4,10-12");
    assert_seat(2, "", -1, 3, "5-7,13-15");
}

static void only_contested_cores_are_divided(void **state)
{
    (void)state;
    use_the_cpu();
    SEAT(true, "0-5", "4-7");
    assert_seat(0, "", -1, 5, "0-4");
    assert_seat(1, "", -1, 3, "5-7");
}

static void every_rank_has_a_core_when_there_are_too_few(void **state)
{
    (void)state;
    use_the_cpu();
    SEAT(true, "0-1", "0-1", "0-1", "0-1", "7", "15");
    assert_seat(0, "", 0, 1, "0");
    assert_seat(1, "", 0, 1, "0");
    assert_seat(2, "", 0, 1, "1");
    assert_seat(3, "", 0, 1, "1");
    assert_seat(4, "", 3, 1, "7");
    assert_seat(5, "", 3, 1, "15");
}

static void a_long_list_of_cpus_is_cut_between_numbers(void **state)
{
    (void)state;
    const cpu_mask mask = cpus("0-63,100,102,104,8190-8191");
    assert_cpus(mask, "0-63,100,102,104,8190-8191");
    char text[16];
    cpu_mask_format(&mask, text, sizeof text);
    assert_string_equal(text, "0-63,100,...");
}

#define ON_SERVER(test) cmocka_unit_test_setup_teardown(test, open_server, close_server)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_SERVER(each_rank_gets_the_gpu_by_its_cpus),
        ON_SERVER(the_same_package_is_next_best),
        ON_SERVER(binding_stays_inside_the_launchers_mask),
        ON_SERVER(without_binding_ranks_divide_all_that_they_were_given),
        ON_SERVER(a_gpu_that_hwloc_does_not_know_has_no_node),
        ON_SERVER(cores_are_dealt_whole_and_evenly),
        ON_SERVER(only_contested_cores_are_divided),
        ON_SERVER(every_rank_has_a_core_when_there_are_too_few),
        cmocka_unit_test(a_long_list_of_cpus_is_cut_between_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}

// Which devices are the same one, and when sharing is refused.
#include "placement/requests.h"
#include "support/harness.h"

enum { MOST_RANKS = 5, FIRST_RANK = 8 };

static rank_request requests[MOST_RANKS];
static int chosen[MOST_RANKS];
static bool shared;

static int reset(void **state)
{
    (void)state;
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        requests[rank] = (rank_request){.rank = FIRST_RANK + rank, .wanted = -1};
    }
    return 0;
}

static void show_to_all(const char *uuid, const char *pci_address)
{
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        add_gpu(&requests[rank].visible, uuid, pci_address);
    }
}

static instep_status assign(int ranks, bool may_share)
{
    return assign_devices("node17", ranks, requests, may_share, chosen, &shared);
}

#define assert_chosen(...)                                                                         \
    assert_memory_equal(chosen, ((const int[]){__VA_ARGS__}), sizeof((const int[]){__VA_ARGS__}))

static void two_ranks_on_one_gpu_need_permission(void **state)
{
    (void)state;
    show_to_all("GPU-aaaa", "0000:34:00.0");
    assert_fails(assign(2, false), INSTEP_ERROR_UNAVAILABLE, "node17", "ranks 8, 9", "GPU-aaaa",
                 "INSTEP_SHARE_GPU");
    assert_ok(assign(2, true));
    assert_chosen(0, 0);
    assert_true(shared);
}

static void ranks_that_each_see_their_own_gpu_take_device_0(void **state)
{
    (void)state;
    add_gpu(&requests[0].visible, "GPU-bbbb", "0000:36:00.0");
    add_gpu(&requests[1].visible, "GPU-aaaa", "0000:34:00.0");
    assert_ok(assign(2, false));
    assert_chosen(0, 0);
    assert_false(shared);
}

static void slices_of_one_card_are_different_gpus(void **state)
{
    (void)state;
    add_gpu(&requests[0].visible, "MIG-aaaa", "0000:34:00.0");
    add_gpu(&requests[1].visible, "MIG-bbbb", "0000:34:00.0");
    assert_ok(assign(2, false));
    assert_false(shared);
}

static void ties_go_by_pci_address_however_ranks_number_devices(void **state)
{
    (void)state;
    add_gpu(&requests[0].visible, "GPU-aaaa", "0000:9e:00.0");
    add_gpu(&requests[0].visible, "GPU-bbbb", "0000:34:00.0");
    add_gpu(&requests[1].visible, "GPU-bbbb", "0000:34:00.0");
    add_gpu(&requests[1].visible, "GPU-aaaa", "0000:9e:00.0");
    assert_ok(assign(2, false));
    assert_chosen(1, 1);
}

static void a_rank_leaves_the_only_gpu_that_another_sees(void **state)
{
    (void)state;
    show_to_all("GPU-aaaa", "0000:34:00.0");
    add_gpu(&requests[0].visible, "GPU-bbbb", "0000:36:00.0");
    requests[0].distances[1] = 4000;
    assert_ok(assign(2, false));
    assert_chosen(1, 0);
}

static void without_a_uuid_the_pci_address_tells(void **state)
{
    (void)state;
    add_gpu(&requests[0].visible, "", "0000:34:00.0");
    add_gpu(&requests[1].visible, "", "0000:36:00.0");
    add_gpu(&requests[2].visible, "", "0000:34:00.0");
    assert_ok(assign(2, false));
    assert_fails(assign(3, false), INSTEP_ERROR_UNAVAILABLE, "ranks 8, 10", "0000:34:00.0");
}

static void without_either_the_index_tells(void **state)
{
    (void)state;
    show_to_all("", "");
    show_to_all("", "");
    assert_ok(assign(2, false));
    assert_chosen(0, 1);
    assert_fails(assign(3, false), INSTEP_ERROR_UNAVAILABLE, "ranks 8, 9", "Test GPU");
}

static void a_wanted_gpu_is_kept_for_its_rank(void **state)
{
    (void)state;
    show_to_all("GPU-aaaa", "0000:34:00.0");
    show_to_all("GPU-bbbb", "0000:36:00.0");
    requests[1].wanted = 0;
    assert_ok(assign(2, false));
    assert_chosen(1, 0);
    requests[0].wanted = 0;
    assert_fails(assign(2, false), INSTEP_ERROR_UNAVAILABLE, "GPU-aaaa", "a different device");
}

static void shared_gpus_are_loaded_evenly(void **state)
{
    (void)state;
    show_to_all("GPU-aaaa", "0000:34:00.0");
    show_to_all("GPU-bbbb", "0000:36:00.0");
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        requests[rank].distances[0] = 4000;
    }
    assert_ok(assign(5, true));
    assert_chosen(0, 0, 1, 1, 1);
}

static void a_cpu_is_shared_freely_but_is_no_stand_in_for_a_gpu(void **state)
{
    (void)state;
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        requests[rank].visible.count = 1;
    }
    assert_ok(assign(3, false));
    assert_false(shared);

    show_to_all("GPU-aaaa", "0000:34:00.0");
    assert_fails(assign(2, false), INSTEP_ERROR_UNAVAILABLE, "GPU-aaaa");
    requests[1].wanted = 0;
    assert_ok(assign(2, false));
    assert_chosen(1, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(two_ranks_on_one_gpu_need_permission, reset),
        cmocka_unit_test_setup(ranks_that_each_see_their_own_gpu_take_device_0, reset),
        cmocka_unit_test_setup(slices_of_one_card_are_different_gpus, reset),
        cmocka_unit_test_setup(ties_go_by_pci_address_however_ranks_number_devices, reset),
        cmocka_unit_test_setup(a_rank_leaves_the_only_gpu_that_another_sees, reset),
        cmocka_unit_test_setup(without_a_uuid_the_pci_address_tells, reset),
        cmocka_unit_test_setup(without_either_the_index_tells, reset),
        cmocka_unit_test_setup(a_wanted_gpu_is_kept_for_its_rank, reset),
        cmocka_unit_test_setup(shared_gpus_are_loaded_evenly, reset),
        cmocka_unit_test_setup(a_cpu_is_shared_freely_but_is_no_stand_in_for_a_gpu, reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}

// test_hosts SUITE HOST...: ranks on two hosts, one named for each rank. hybrid.sh starts it.
#include "collective/passes.h"
#include "hosts/interfaces.h"

#include <instep/mpi.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char **hosts_of_ranks;
static MPI_Comm this_host;

static void mpi_sees_two_nodes(void **state)
{
    (void)state;
    int local_rank = 0;
    MPI_Comm_rank(this_host, &local_rank);
    int nodes = local_rank == 0;
    MPI_Allreduce(MPI_IN_PLACE, &nodes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    assert_int_equal(nodes, 2);
    const instep_world_info info = test_world_info();
    assert_string_equal(info.host, hosts_of_ranks[test_rank]);
    assert_int_equal(info.local_rank, local_rank);
}

// ---- Results

enum { UNIT_ELEMENTS = 20011, MODEL_ELEMENTS = UNITS * UNIT_ELEMENTS };

// A new array, for free().
static float *train(instep_world *world, recipe plan)
{
    const trainer model = trainer_create(world, plan);
    assert_ok(instep_optimizer_commit(model.optimizer));
    instep_layout layout = {.size = sizeof layout};
    assert_ok(instep_optimizer_get_layout(model.optimizer, &layout));
    assert_int_equal(layout.shard_ranks, world == test_world ? 2 : 1);
    trainer_step(&model);
    trainer_step(&model);
    float *weights = host_array(MODEL_ELEMENTS, sizeof *weights);
    for (int64_t unit = 0; unit < UNITS; unit++) {
        assert_ok(instep_optimizer_read_state(model.optimizer, (int32_t)unit, "master", INSTEP_FP32,
                                              UNIT_ELEMENTS, weights + unit * UNIT_ELEMENTS));
    }
    instep_optimizer_destroy(model.optimizer);
    return weights;
}

// The ranks do not divide the micro-batches.
static void check_against_one_rank(bool reproducible)
{
    recipe plan = {.unit_elements = UNIT_ELEMENTS,
                   .dtype = INSTEP_FP32,
                   .reproducible = reproducible,
                   .shard_ranks = INSTEP_SHARD_BY_NODE,
                   .micro_batches = 6,
                   .computes = true};
    instep_world *alone = NULL;
    assert_ok(instep_world_create_mpi(MPI_COMM_SELF, NULL, &alone));
    float *expected = train(alone, plan);
    instep_world_destroy(alone);
    assert_true(expected[0] != 0);
    for (plan.stage = INSTEP_STAGE_1; plan.stage <= INSTEP_STAGE_3; plan.stage++) {
        float *got = train(test_world, plan);
        for (int64_t i = 0; i < MODEL_ELEMENTS; i++) {
            assert_near(got[i], expected[i], reproducible ? 0 : 1e-6);
        }
        free(got);
    }
    free(expected);
}

static void hybrid_sharding_trains_as_one_rank_does(void **state)
{
    (void)state;
    check_against_one_rank(false);
}

static void in_reproducible_mode_it_has_the_same_bits(void **state)
{
    (void)state;
    check_against_one_rank(true);
}

static void unequal_hosts_are_refused_on_every_rank(void **state)
{
    (void)state;
    const trainer model = trainer_create(test_world, (recipe){.unit_elements = 1,
                                                              .shard_ranks = INSTEP_SHARD_BY_NODE,
                                                              .micro_batches = test_ranks});
    assert_all_fail(instep_optimizer_commit(model.optimizer), INSTEP_ERROR_MISMATCH, "west",
                    "groups of 1 rank", "groups of 2 rank", "on its host");
    printf("%s\n", instep_error_message());
    instep_optimizer_destroy(model.optimizer);
}

// ---- Traffic

enum { WIDE_UNIT_ELEMENTS = 1 << 18, TURNS = 2 };

// What this host's ranks send, in multiples of the model's bytes.
typedef struct traffic {
    double counted; // By instep.
    double across;  // By the kernel: to the other host,
    double within;  // and over TCP among themselves.
} traffic;

static traffic traffic_so_far(const instep_world *world)
{
    const double model_bytes = (double)UNITS * WIDE_UNIT_ELEMENTS * sizeof(float);
    double counted = (double)bytes_sent_in(world);
    MPI_Allreduce(MPI_IN_PLACE, &counted, 1, MPI_DOUBLE, MPI_SUM, this_host);
    MPI_Barrier(MPI_COMM_WORLD);
    const traffic total = {counted / model_bytes,
                           (double)interface_bytes_sent("wire") / model_bytes,
                           (double)interface_bytes_sent("lo") / model_bytes};
    MPI_Barrier(MPI_COMM_WORLD);
    return total;
}

static traffic traffic_of_a_step(instep_world *world, recipe plan)
{
    plan.unit_elements = WIDE_UNIT_ELEMENTS;
    plan.dtype = INSTEP_FP32;
    plan.micro_batches = (int64_t)TURNS * test_ranks;
    const trainer model = trainer_create(world, plan);
    assert_ok(instep_optimizer_commit(model.optimizer));
    const traffic before = traffic_so_far(world);
    trainer_step(&model);
    const traffic after = traffic_so_far(world);
    instep_optimizer_destroy(model.optimizer);
    const traffic step = {after.counted - before.counted, after.across - before.across,
                          after.within - before.within};
    printf("stage %d%s%s: the model's bytes times %.3f counted, %.3f across, %.3f within\n",
           (int)plan.stage, plan.shard_ranks ? ", hybrid" : "",
           plan.reproducible ? ", reproducible" : "", step.counted, step.across, step.within);
    return step;
}

// The kernel also counts headers, acknowledgements, and the segments that TCP sends again.
static void assert_on_the_wire(double got, double payload)
{
    assert_near(got / payload, 1.05, 0.05);
}

// Each rank and its replica add up a slice, of half the model; the rest is in shared memory.
static void only_the_slices_cross_between_hosts(void **state)
{
    (void)state;
    recipe plan = {.shard_ranks = INSTEP_SHARD_BY_NODE};
    for (plan.stage = INSTEP_STAGE_1; plan.stage <= INSTEP_STAGE_3; plan.stage++) {
        const traffic step = traffic_of_a_step(test_world, plan);
        assert_on_the_wire(step.across, 1);
        assert_near(step.within, 0, 0.01);
    }
}

// Sums in a fixed order cannot start within the hosts. Half of each gradient crosses, and then a
// quarter of the sum from each rank.
static void reproducible_mode_sends_every_micro_batch_across(void **state)
{
    (void)state;
    const recipe plan = {
        .stage = INSTEP_STAGE_3, .shard_ranks = INSTEP_SHARD_BY_NODE, .reproducible = true};
    assert_on_the_wire(traffic_of_a_step(test_world, plan).across, TURNS + 0.5);
}

// One team across both hosts has no window.
static void the_count_is_what_the_kernel_sees(void **state)
{
    (void)state;
    for (instep_stage stage = INSTEP_STAGE_1; stage <= INSTEP_STAGE_3; stage++) {
        const traffic step = traffic_of_a_step(test_world, (recipe){.stage = stage});
        assert_on_the_wire(step.across + step.within, step.counted);
    }
}

static void without_room_for_windows_the_hosts_use_messages(void **state)
{
    (void)state;
    const traffic step =
        traffic_of_a_step(test_world, (recipe){.shard_ranks = INSTEP_SHARD_BY_NODE});
    assert_on_the_wire(step.across + step.within, step.counted);
}

static int run_suite(const char *name)
{
    const struct CMUnitTest together[] = {
        cmocka_unit_test(mpi_sees_two_nodes),
        cmocka_unit_test(hybrid_sharding_trains_as_one_rank_does),
        cmocka_unit_test(in_reproducible_mode_it_has_the_same_bits),
        cmocka_unit_test(only_the_slices_cross_between_hosts),
        cmocka_unit_test(reproducible_mode_sends_every_micro_batch_across),
        cmocka_unit_test(the_count_is_what_the_kernel_sees),
    };
    const struct CMUnitTest unequal[] = {
        cmocka_unit_test(mpi_sees_two_nodes),
        cmocka_unit_test(unequal_hosts_are_refused_on_every_rank),
    };
    const struct CMUnitTest cramped[] = {
        cmocka_unit_test(without_room_for_windows_the_hosts_use_messages),
    };
    if (strcmp(name, "together") == 0) {
        return cmocka_run_group_tests(together, NULL, NULL);
    }
    return strcmp(name, "unequal") == 0 ? cmocka_run_group_tests(unequal, NULL, NULL)
                                        : cmocka_run_group_tests(cramped, NULL, NULL);
}

int main(int argc, char **argv)
{
    harness_start();
    assert_int_equal(argc, 2 + test_ranks);
    hosts_of_ranks = argv + 2;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &this_host);
    const int failures = run_suite(argv[1]);
    MPI_Comm_free(&this_host);
    return harness_finish(failures);
}

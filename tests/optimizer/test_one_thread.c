// A program that has started MPI without threads. Over MPI, overlap would need one.
#include "optimizer/fixture.h"

#include <mpi.h>

static void the_default_is_then_no_overlap(void **state)
{
    instep_optimizer *optimizer = adam_optimizer(options_of(state));
    add_and_commit(optimizer, ones("weight", 5000, INSTEP_FP32));
    const bool is_mpi = test_world_info().transport == INSTEP_TRANSPORT_MPI;
    assert_int_equal(layout_of(optimizer).overlap, is_mpi ? INSTEP_OVERLAP_OFF : INSTEP_OVERLAP_ON);
    step_with(optimizer, 1);
    assert_weights(optimizer, 0, 0.9);
    instep_optimizer_destroy(optimizer);
}

static void asking_for_it_is_refused_unless_nccl_carries_the_data(void **state)
{
    instep_optimizer_options options = options_of(state);
    for (int full = 0; full < 2; full++) {
        options.overlap = full ? INSTEP_OVERLAP_FULL : INSTEP_OVERLAP_ON;
        instep_optimizer *optimizer = NULL;
        const instep_status status = instep_optimizer_create(test_world, &options, &optimizer);
        if (test_world_info().transport == INSTEP_TRANSPORT_MPI) {
            assert_fails(status, INSTEP_ERROR_UNSUPPORTED, "overlap", "MPI_THREAD_MULTIPLE");
        } else {
            assert_ok(status);
        }
        instep_optimizer_destroy(optimizer);
    }
}

int main(void)
{
    int level = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    harness_start();
    if (level == MPI_THREAD_MULTIPLE) {
        harness_skip("this MPI always allows threads");
    }
    const struct CMUnitTest tests[] = {
        AT_EVERY_STAGE(the_default_is_then_no_overlap),
        cmocka_unit_test(asking_for_it_is_refused_unless_nccl_carries_the_data),
    };
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

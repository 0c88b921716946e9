// test_deadline [in_line | gather]: rank 1 falls asleep before the second step. Rank 0 must say so,
// and be able to end the job. It waits in a step with overlap, in one without, or in a gather.
// The test passes by ending with the status that rank 0 gives to instep_world_abort().
#include "optimizer/fixture.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEADLINE_SECONDS = 3, NAP_SECONDS = 60, EXIT_TIMED_OUT = 42 };

static bool is_in_line;
static bool gathers;

static instep_optimizer *take_the_first_step(void)
{
    const instep_optimizer_options options = {.size = sizeof options,
                                              .stage = gathers ? INSTEP_STAGE_3 : INSTEP_STAGE_1,
                                              .overlap = is_in_line ? INSTEP_OVERLAP_OFF
                                                                    : INSTEP_OVERLAP_ON};
    instep_optimizer *optimizer = adam_optimizer(options);
    add_and_commit(optimizer, ones("weight", 5000, INSTEP_FP32));
    step_with(optimizer, 1);
    assert_weights(optimizer, 0, 0.9);
    assert_ok(instep_optimizer_release(optimizer, 0));
    return optimizer;
}

// Over NCCL a step is only queued, so the error comes from a later call. It must come before the
// driver's queue is full, as the driver would then block for good.
static instep_status step_and_go_on(instep_optimizer *optimizer)
{
    enum { MORE_THAN_A_QUEUE_HOLDS = 20000 };
    const instep_memory other_work = memory_with(&(float){0}, sizeof(float));
    if (!gathers) {
        report_uniform(optimizer, 0, 1);
    }
    instep_status status =
        gathers ? instep_optimizer_gather(optimizer, 0) : instep_optimizer_step(optimizer);
    for (int i = 0; i < MORE_THAN_A_QUEUE_HOLDS && status == INSTEP_OK; i++) {
        status = instep_device_fill(test_device, 0, other_work);
    }
    return status;
}

int main(int argc, char **argv)
{
    is_in_line = argc > 1 && strcmp(argv[1], "in_line") == 0;
    gathers = argc > 1 && strcmp(argv[1], "gather") == 0;
    harness_start();
    // Under the usual deadline first, as drivers and compilers are slow when they are cold.
    instep_optimizer_destroy(take_the_first_step());
    instep_world_destroy(test_world);
    MPI_Barrier(MPI_COMM_WORLD);
    const instep_world_options options = {.size = sizeof options,
                                          .timeout_seconds = DEADLINE_SECONDS};
    assert_ok(instep_world_create(&options, &test_world));
    test_device = instep_world_device(test_world);

    instep_optimizer *optimizer = take_the_first_step();
    if (test_rank == 1) {
        sleep(NAP_SECONDS);
        _exit(EXIT_FAILURE);
    }
    assert_fails(step_and_go_on(optimizer), INSTEP_ERROR_TIMEOUT, "step 2", "INSTEP_TIMEOUT");
    assert_int_not_equal(instep_optimizer_step(optimizer), INSTEP_OK);
    assert_int_not_equal(instep_all_reduce_host(test_world, INSTEP_SUM, 1, &(double){0}),
                         INSTEP_OK);
    instep_optimizer_destroy(optimizer);
    instep_world_abort(test_world, EXIT_TIMED_OUT);
}

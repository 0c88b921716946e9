// A program that has started MPI without threads, which an asynchronous save would need.
#include "checkpoint/job.h"

#include <mpi.h>

static void an_asynchronous_save_then_blocks_with_a_warning(void **state)
{
    (void)state;
    const char *folder = fresh_path();
    job *run = job_after(plain_model(), 1);
    assert_warned(
        LOG_OF(instep_optimizer_save(run->optimizer, folder, SAVE_OPTIONS(.asynchronous = 1))),
        "MPI_THREAD_MULTIPLE");
    assert_string_equal(steps_in(folder), "1");
    job_train(run, 1);
    assert_ok(instep_optimizer_finish_save(run->optimizer));
    job_load(run, folder, NULL);
    assert_same_lines(record_of(run), unbroken_record(plain_model(), 1));
    job_end(run);
}

int main(int argc, char **argv)
{
    int level = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    if (level == MPI_THREAD_MULTIPLE) {
        harness_skip("this MPI always allows threads");
    }
    scratch_start(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_asynchronous_save_then_blocks_with_a_warning)};
    return scratch_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

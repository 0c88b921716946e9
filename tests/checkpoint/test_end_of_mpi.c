// A program that ends MPI before it destroys its optimizer, as a garbage collector may have it.
#include "checkpoint/disk.h"
#include "checkpoint/job.h"

#include <mpi.h>

static void mpi_may_end_while_a_save_is_under_way(void **state)
{
    (void)state;
    const char *folder = fresh_path();
    job *run = job_after(plain_model(), 1);
    disk_watch(folder, (disk_fault){DISK_CREATE, "shard-", .effect = DISK_DAWDLES});
    assert_ok(instep_optimizer_save(run->optimizer, folder, SAVE_OPTIONS(.asynchronous = 1)));
    MPI_Finalize();
    assert_ok(instep_optimizer_finish_save(run->optimizer));
    job_end(run);
    disk_stop();
    // Rank 0 may clear up before the others look.
    assert_true(test_rank != 0 || exists(file_at(folder, 1, MANIFEST)));
}

int main(int argc, char **argv)
{
    scratch_start(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(mpi_may_end_while_a_save_is_under_way)};
    return scratch_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

// A job for kills.sh to kill. It resumes from FOLDER, checks that it has the state of an unbroken
// run, and prints the step and how many checkpoints it passed over. Then:
//
//   FOLDER blocking|asynchronous [RANK CALL]  steps and saves; that rank dies at that change of
//                                             the disk, counted from 0
//   FOLDER hold                               forks; both then wait for the end of their input
#include "checkpoint/disk.h"
#include "checkpoint/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void hold(void)
{
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0) {
        puts("holding");
        fflush(stdout);
    }
    while (getchar() != EOF) {
        puts("alive");
        fflush(stdout);
    }
    _exit(EXIT_SUCCESS);
}

static void resume_and_go_on(job *run, int argc, char **argv)
{
    instep_load_result result = {.size = sizeof result};
    if (instep_optimizer_load(run->optimizer, argv[1], LOAD_OPTIONS(.resumes = 1), &result)) {
        fprintf(stderr, "%s\n", instep_error_message());
        instep_world_abort(test_world, EXIT_FAILURE);
    }
    run->step = (int)result.step;
    assert_same_lines(record_of(run), unbroken_record(plain_model(), run->step));
    if (test_rank == 0) {
        printf("%d %d\n", run->step, (int)result.passed_over);
        fflush(stdout);
    }
    if (strcmp(argv[2], "hold") == 0) {
        hold();
    }
    if (argc == 5 && strtol(argv[3], NULL, 10) == test_rank) {
        disk_watch(argv[1], (disk_fault){DISK_CHANGE, .spared = (int)strtol(argv[4], NULL, 10),
                                         .effect = DISK_KILLS});
    }
    job_train(run, 1);
    assert_ok(instep_optimizer_save(run->optimizer, argv[1],
                                    SAVE_OPTIONS(.keep = 1, .asynchronous = argv[2][0] == 'a')));
    job_train(run, 1);
    assert_ok(instep_optimizer_finish_save(run->optimizer));
}

// It leaves MPI to the library, so that a world of one can start in no time.
int main(int argc, char **argv)
{
    assert_true(argc == 3 || argc == 5);
    assert_ok(instep_world_create(NULL, &test_world));
    test_rank = instep_world_rank(test_world);
    job *run = job_after(plain_model(), 0);
    resume_and_go_on(run, argc, argv);
    job_end(run);
    end_worlds();
    instep_world_destroy(test_world);
}

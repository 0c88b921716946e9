// The lock of a folder, between real processes.
#include "storage.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// Without the wait that a refusal takes.
static int probe(void)
{
    struct flock whole = {.l_type = F_WRLCK};
    return fcntl(open("run/instep.lock", O_RDWR), F_SETLK, &whole) != 0;
}

static bool is_locked_for_others(void)
{
    return run_in_child(probe);
}

// A job that holds the lock, and has forked a data loader. Both live until `leash` is closed.
static pid_t start_job(int *leash)
{
    int ready[2];
    int alive[2];
    assert_int_equal(pipe(ready) | pipe(alive), 0);
    const pid_t job = fork();
    char byte = 0;
    if (job == 0) {
        folder_lock *held = NULL;
        close(alive[1]);
        if (folder_lock_take("run", &held) != INSTEP_OK) {
            _exit(1);
        }
        _exit((fork() > 0 && write(ready[1], "", 1) != 1) || read(alive[0], &byte, 1) != 0);
    }
    close(ready[1]);
    assert_int_equal(read(ready[0], &byte, 1), 1);
    close(ready[0]);
    close(alive[0]);
    *leash = alive[1];
    return job;
}

static void a_second_job_is_refused_until_the_first_is_killed(void **state)
{
    (void)state;
    int leash = -1;
    const pid_t job = start_job(&leash);
    char host[HOST_NAME_MAX + 1] = "";
    char holder[128];
    gethostname(host, HOST_NAME_MAX);
    FORMAT_TEXT(holder, "locked by process %d on %s.", (int)job, host);
    folder_lock *held = NULL;
    assert_fails(folder_lock_take("run", &held), INSTEP_ERROR_UNAVAILABLE, "run", holder);
    assert_null(held);

    // The loader lives on, and the job may still be dying.
    assert_int_equal(kill(job, SIGKILL), 0);
    assert_ok(folder_lock_take("run", &held));
    assert_int_equal(waitpid(job, NULL, 0), job);
    folder_lock_release(held);
    close(leash);
}

static void a_refusal_within_the_process_keeps_the_lock(void **state)
{
    (void)state;
    folder_lock *held = NULL;
    folder_lock *second = NULL;
    assert_ok(folder_lock_take("run", &held));
    assert_int_equal(symlink("run", "alias"), 0);
    assert_fails(folder_lock_take("alias/.", &second), INSTEP_ERROR_UNAVAILABLE, "this process");
    assert_ok(folder_lock_take("other", &second));
    assert_true(is_locked_for_others());

    folder_lock_release(held);
    assert_false(is_locked_for_others());
    assert_ok(folder_lock_take("alias", &held));
    folder_lock_release(second);
    folder_lock_release(held);
    folder_lock_release(NULL);
}

static void a_lock_covers_its_own_folder_while_that_lasts(void **state)
{
    (void)state;
    folder_lock *held = NULL;
    assert_ok(folder_lock_take("run", &held));
    assert_true(folder_lock_covers(held, "./run/../run/"));
    assert_false(folder_lock_covers(held, "."));

    free(text_of("run/instep.lock")); // As a program does that copies its folder.
    assert_true(folder_lock_covers(held, "run"));
    assert_true(is_locked_for_others());

    assert_int_equal(unlink("run/instep.lock"), 0);
    put_file("run/instep.lock", "");
    assert_false(folder_lock_covers(held, "run"));
    folder_lock_release(held);
}

static void what_is_not_our_lock_file_is_left_alone(void **state)
{
    (void)state;
    folder_lock *held = NULL;
    assert_int_equal(mkdir("a", 0700) | mkdir("b", 0700) | mkdir("c", 0700), 0);
    put_file("a/instep.lock", "a thesis");
    assert_fails(folder_lock_take("a", &held), INSTEP_ERROR_FILE, "a/instep.lock is not instep's");
    char *text = text_of("a/instep.lock");
    assert_string_equal(text, "a thesis");
    free(text);

    assert_int_equal(symlink("../target", "b/instep.lock") | mkfifo("c/instep.lock", 0600), 0);
    assert_fails(folder_lock_take("b", &held), INSTEP_ERROR_FILE, "is a link");
    assert_fails(folder_lock_take("c", &held), INSTEP_ERROR_FILE, "is not instep's");
    assert_string_equal(names_in("."), "a b c");
}

static void a_checkpoint_is_no_folder_to_save_to(void **state)
{
    (void)state;
    folder_lock *held = NULL;
    put_file("shard-00000.safetensors", "x");
    assert_fails(folder_lock_take(".", &held), INSTEP_ERROR_ARGUMENT, "is one checkpoint");
    assert_string_equal(names_in("."), "shard-00000.safetensors");
}

static void a_file_system_without_locks_gets_a_warning(void **state)
{
    (void)state;
    folder_lock *held = NULL;
    watch.lock_error = EIO;
    assert_fails(folder_lock_take("run", &held), INSTEP_ERROR_FILE, "cannot lock run/instep.lock");
    watch.lock_error = ENOSYS;
    warnings_start();
    const instep_status status = folder_lock_take("run", &held);
    assert_non_null(strstr(warnings_end(), "run has no locks"));
    assert_ok(status);
    assert_true(folder_lock_covers(held, "run"));
    folder_lock_release(held);
}

int test_lock(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_second_job_is_refused_until_the_first_is_killed),
        scratch_test(a_refusal_within_the_process_keeps_the_lock),
        scratch_test(a_lock_covers_its_own_folder_while_that_lasts),
        scratch_test(what_is_not_our_lock_file_is_left_alone),
        scratch_test(a_checkpoint_is_no_folder_to_save_to),
        scratch_test(a_file_system_without_locks_gets_a_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// A disk that fails, or is slow, under one rank.
#include "checkpoint/disk.h"
#include "checkpoint/job.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <mpi.h>
#include <string.h>
#include <time.h>

#define RESUME LOAD_OPTIONS(.resumes = 1)
#define BOTH_WAYS(test)                                                                            \
    {#test " when blocking", test, .initial_state = &(bool){false}},                               \
    {                                                                                              \
#test " when asynchronous", test, .initial_state = &(bool)                                 \
        {                                                                                          \
            true                                                                                   \
        }                                                                                          \
    }

static void watch_with_fault_on(int rank, const char *folder, disk_fault fault)
{
    disk_watch(folder, test_rank == rank ? fault : (disk_fault){0});
}

static bool on_any_rank(bool holds)
{
    MPI_Allreduce(MPI_IN_PLACE, &holds, 1, MPI_C_BOOL, MPI_LOR, MPI_COMM_WORLD);
    return holds;
}

// Keeping one, so that the older one is removed. Every rank must get the same.
static instep_status save_and_finish(const job *run, const char *folder, void **state)
{
    const instep_save_options *options = SAVE_OPTIONS(.keep = 1, .asynchronous = *(bool *)*state);
    instep_status status = instep_optimizer_save(run->optimizer, folder, options);
    status = status == INSTEP_OK ? instep_optimizer_finish_save(run->optimizer) : status;
    assert_same_text_on_all_ranks(text_of("%d %s", status, status ? instep_error_message() : ""));
    return status;
}

static int open_descriptors(void)
{
    DIR *list = opendir("/proc/self/fd");
    int count = 0;
    while (list && readdir(list)) {
        count++;
    }
    assert_true(list && closedir(list) == 0);
    return count;
}

// ---- Saving

// Returns false once the save has fewer calls than the fault spares.
static bool check_failing_save(job *run, const char *folder, int rank, disk_fault fault,
                               void **state)
{
    const int good_step = run->step;
    const char *good = record_of(run);
    job_train(run, 1);
    const char *live = record_of(run);
    watch_with_fault_on(rank, folder, fault);
    log_divert();
    const instep_status status = save_and_finish(run, folder, state);
    const char *message = text_of("%s", instep_error_message());
    const char *log = log_restore(INSTEP_OK, "", __FILE__, __LINE__);
    const disk_report *seen = disk_stop();
    const disk_event *commit = disk_find(seen, DISK_RENAME, ".partial");
    const bool is_committed = on_any_rank(commit && !commit->was_struck);
    const bool has_struck = on_any_rank(seen->strikes > 0);
    if (status != INSTEP_OK) {
        assert_int_equal(status, INSTEP_ERROR_FILE);
        assert_true(strstr(message, folder) && strstr(message, strerror(fault.error)));
        checkpoint_at(folder, good_step);
    } else if (has_struck) {
        assert_true(is_committed); // Only tidying up may fail without failing the save.
        assert_warned(log, strerror(fault.error));
    }
    assert_same_lines(record_of(run), live);

    const bool left_a_trace = !is_committed && strstr(steps_in(folder), ".partial");
    log = LOG_OF((job_load(run, folder, RESUME), INSTEP_OK));
    assert_same_lines(record_of(run), is_committed ? live : good);
    if (left_a_trace) {
        assert_warned(log, ".partial");
    }
    assert_ok(save_and_finish(run, folder, state));
    assert_string_equal(steps_in(folder), text_of("%d", run->step));
    return has_struck;
}

static void each_change_to_the_disk_may_fail(void **state)
{
    const char *folder = fresh_path();
    job *run = job_after(plain_model(), 1);
    job_save(run, folder);
    const int descriptors = open_descriptors();
    for (int rank = 0; rank<test_ranks; rank += test_ranks> 1 ? test_ranks - 1 : 1) {
        disk_fault fault = {DISK_CHANGE, .error = EIO};
        while (check_failing_save(run, folder, rank, fault, state)) {
            fault.spared++;
        }
        // A shard is at least created, written and synced.
        assert_in_range(fault.spared, rank == 0 ? 12 : 3, 100);
    }
    assert_int_equal(open_descriptors(), descriptors);
    job_end(run);
}

static void a_full_disk_costs_no_checkpoint(void **state)
{
    const char *folder = fresh_path();
    job *run = job_after(plain_model(), 1);
    job_save(run, folder);
    job_train(run, 1);
    for (int turn = 0; turn < 3; turn++) {
        disk_watch(folder, (disk_fault){DISK_WRITE, .lasts = true, .error = ENOSPC});
        assert_fails(save_and_finish(run, folder, state), INSTEP_ERROR_FILE, "full");
        assert_ok(instep_optimizer_finish_save(run->optimizer));
        disk_stop();
    }
    job_end(run);
    glob_t leftovers;
    assert_int_equal(glob(text_of("%s/*.partial/*", folder), 0, NULL, &leftovers), GLOB_NOMATCH);
    run = stranger_after(plain_model(), 0);
    disk_watch(folder, (disk_fault){DISK_WRITE, .lasts = true, .error = ENOSPC});
    assert_warned(LOG_OF(instep_optimizer_load(run->optimizer, folder, RESUME, NULL)), "step-2");
    disk_stop();
    assert_same_lines(record_of(run), unbroken_record(plain_model(), 1));
    job_end(run);
}

// Permissions would not hold back root, who runs tests in containers.
static void a_read_only_folder_can_be_loaded_and_no_more(void **state)
{
    const char *folder = fresh_path();
    job *run = job_after(plain_model(), 1);
    job_save(run, folder);
    job_end(run);
    run = stranger_after(plain_model(), 0);
    disk_watch(folder, (disk_fault){DISK_CHANGE, .lasts = true, .error = EROFS});
    assert_refusal_changes_nothing(run, instep_optimizer_load(run->optimizer, folder, RESUME, NULL),
                                   INSTEP_ERROR_FILE, folder, "read-only");
    assert_int_equal(job_load(run, folder, NULL).step, 1);
    assert_fails(save_and_finish(run, folder, state), INSTEP_ERROR_FILE, folder, "read-only");
    disk_stop();
    job_end(run);
}

static void short_and_interrupted_calls_lose_nothing(void **state)
{
    const char *folder = fresh_path();
    job *saved = job_after(plain_model(), 1);
    job *loaded = stranger_after(plain_model(), 1);
    disk_watch(folder, (disk_fault){DISK_WRITE | DISK_READ | DISK_SYNC, "save-", .lasts = true,
                                    .effect = DISK_DRIBBLES});
    assert_ok(save_and_finish(saved, folder, state));
    job_load(loaded, folder, NULL);
    assert_true(on_any_rank(disk_stop()->strikes > 50));
    assert_same_lines(record_of(loaded), record_of(saved));
    job_end(saved);
    job_end(loaded);
}

static void assert_before(const disk_event *first, const disk_event *second)
{
    assert_true(first && second && first->ended != 0 && first->ended <= second->began);
}

static const disk_event *last_of(const disk_report *seen, unsigned call, const char *path)
{
    const disk_event *last = NULL;
    for (const disk_event *each = seen->events; each < seen->events + seen->event_count; each++) {
        last = each->call == call && strcmp(each->path, path) == 0 ? each : last;
    }
    return last;
}

static const disk_event *sync_after_last_write(const disk_report *seen, const char *name)
{
    const disk_event *sync = disk_find(seen, DISK_SYNC, name);
    assert_before(sync ? last_of(seen, DISK_WRITE, sync->path) : NULL, sync);
    return sync;
}

// What a crash of the machine would otherwise undo. The last rank is slow, so that an early commit
// would show.
static void everything_is_synced_before_it_counts(void **state)
{
    const char *folder = fresh_path();
    job *run = job_after(plain_model(), 1);
    job_save(run, folder);
    watch_with_fault_on(test_ranks - 1, folder,
                        (disk_fault){DISK_SYNC, "shard-", .effect = DISK_DAWDLES});
    assert_ok(save_and_finish(run, folder, state));
    const disk_report *seen = disk_stop();
    disk_event shards = *sync_after_last_write(seen, shard_name(test_rank));
    MPI_Allreduce(MPI_IN_PLACE, &shards.ended, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
    if (test_rank == 0) {
        const disk_event *manifest = sync_after_last_write(seen, MANIFEST);
        const disk_event *names = disk_find(seen, DISK_SYNC, ".partial");
        const disk_event *commit = disk_find(seen, DISK_RENAME, ".partial");
        const disk_event *new_name = commit + 1;
        assert_before(&shards, manifest);
        assert_before(manifest, names);
        assert_before(names, commit);
        // Nothing is removed before that.
        assert_true(new_name->call == DISK_SYNC && new_name->path[0] == '\0');
        assert_before(new_name, disk_find(seen, DISK_REMOVE, ""));
    }
    job_end(run);
}

// ---- Asynchronous saves

static instep_optimizer *saving_at_a_gate(void **state, const char *folder)
{
    instep_optimizer_options options = options_of(state);
    options.offload = 0.5;
    instep_optimizer *optimizer = adam_optimizer(options);
    add_and_commit(optimizer, ones("weight", 50000, INSTEP_FP32));
    step_with(optimizer, 1);
    watch_with_fault_on(test_ranks - 1, folder,
                        (disk_fault){DISK_CREATE, "shard-", .effect = DISK_HOLDS_UP});
    assert_ok(instep_optimizer_save(optimizer, folder, SAVE_OPTIONS(.asynchronous = 1)));
    if (test_rank == test_ranks - 1) {
        disk_await_strike();
    }
    return optimizer;
}

static void training_goes_on_while_the_disk_is_slow(void **state)
{
    const char *folder = fresh_path();
    instep_optimizer *optimizer = saving_at_a_gate(state, folder);
    for (int step = 0; step < 5; step++) {
        step_with(optimizer, 1);
    }
    assert_weights(optimizer, 0, 0.4);
    assert_ok(instep_optimizer_set(optimizer, 0, "lr", 0.5));
    add_and_commit(optimizer, ones("late", 5000, INSTEP_FP32));
    assert_string_equal(steps_in(folder), "1.partial");
    meet();
    disk_release();
    // It must not wait for the next call, which may be hours away.
    for (int naps = 0; strcmp(steps_in(folder), "1") != 0; naps++) {
        assert_in_range(naps, 0, 30000);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    assert_int_equal(load(optimizer, folder, LOAD_OPTIONS(.allows_changes = 1)).step, 1);
    disk_stop();
    assert_weights(optimizer, 0, 0.9);
    assert_state(optimizer, 0, "exp_avg", 0.1);
    step_with(optimizer, 1);
    assert_weights(optimizer, 0, 0.8);
    instep_optimizer_destroy(optimizer);
}

static void the_next_save_and_the_end_wait_for_the_disk(void **state)
{
    (void)state;
    const char *folder = fresh_path();
    job *run = job_after(plain_model(), 0);
    disk_watch(folder, (disk_fault){DISK_CREATE, "shard-", .lasts = true, .effect = DISK_DAWDLES});
    for (int step = 1; step <= 2; step++) {
        job_train(run, 1);
        assert_ok(instep_optimizer_save(run->optimizer, folder, SAVE_OPTIONS(.asynchronous = 1)));
    }
    job_end(run);
    disk_stop();
    assert_string_equal(steps_in(folder), "1 2");
    run = stranger_after(plain_model(), 0);
    for (int step = 1; step <= 2; step++) {
        job_load(run, checkpoint_at(folder, step), NULL);
        assert_same_lines(record_of(run), unbroken_record(plain_model(), step));
    }
    job_end(run);
}

static void start_failing_save(const job *run, const char *folder)
{
    watch_with_fault_on(test_ranks - 1, folder, (disk_fault){DISK_SYNC, "shard-", .error = EIO});
    assert_ok(instep_optimizer_save(run->optimizer, folder, SAVE_OPTIONS(.asynchronous = 1)));
}

static void a_failure_in_the_background_is_never_silent(void **state)
{
    (void)state;
    const char *folder = fresh_path();
    job *run = job_after(plain_model(), 1);
    start_failing_save(run, folder);
    job_train(run, 1);
    assert_all_fail(instep_optimizer_save(run->optimizer, folder, NULL), INSTEP_ERROR_FILE,
                    shard_name(test_ranks - 1), strerror(EIO));
    job_save(run, folder);
    start_failing_save(run, folder);
    assert_warned(LOG_OF(instep_optimizer_load(run->optimizer, folder, NULL, NULL)), strerror(EIO));
    start_failing_save(run, folder);
    assert_warned(LOG_OF((job_end(run), INSTEP_OK)), strerror(EIO));
    disk_stop();
}

// ---- Loading

static void assert_unusable(const job *run, const char *folder)
{
    instep_tensor view;
    assert_int_not_equal(instep_optimizer_view_weights(run->optimizer, 0, &view), INSTEP_OK);
    assert_int_not_equal(instep_optimizer_step(run->optimizer), INSTEP_OK);
    assert_non_null(strstr(instep_error_message(), "destroy"));
    assert_int_not_equal(instep_optimizer_save(run->optimizer, folder, NULL), INSTEP_OK);
    assert_string_equal(steps_in(folder), "1");
}

// While it verifies, nothing has changed yet. Afterwards the state is a mixture, and of no use.
static void each_read_of_a_load_may_fail(void **state)
{
    const char *folder = fresh_path();
    job *run = job_after(plain_model(), 1);
    job_save(run, folder);
    job_end(run);
    int outcomes[2] = {0};
    for (int spared = 0;; spared++) {
        run =
            job_start(test_world, plain_model(), (layout){options_of(state), .is_stranger = true});
        const char *before = record_of(run);
        watch_with_fault_on(test_ranks - 1, folder,
                            (disk_fault){DISK_READ, .spared = spared, .error = EIO});
        const instep_status status =
            instep_optimizer_load(run->optimizer, checkpoint_at(folder, 1), NULL, NULL);
        if (!on_any_rank(disk_stop()->strikes > 0)) {
            assert_ok(status);
            break;
        }
        assert_all_fail(status, INSTEP_ERROR_FILE, folder);
        const bool is_usable = instep_optimizer_gather(run->optimizer, 0) == INSTEP_OK;
        outcomes[is_usable]++;
        if (is_usable) {
            assert_int_equal(outcomes[false], 0);
            assert_same_lines(record_of(run), before);
        } else {
            assert_unusable(run, folder);
        }
        job_end(run);
    }
    job_end(run);
    assert_true(outcomes[false] > 0 && outcomes[true] > 0);
}

int main(int argc, char **argv)
{
    scratch_start(argc, argv);
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(each_change_to_the_disk_may_fail),
        BOTH_WAYS(a_full_disk_costs_no_checkpoint),
        BOTH_WAYS(a_read_only_folder_can_be_loaded_and_no_more),
        BOTH_WAYS(short_and_interrupted_calls_lose_nothing),
        BOTH_WAYS(everything_is_synced_before_it_counts),
        AT_STAGE(training_goes_on_while_the_disk_is_slow, 1),
        AT_STAGE(training_goes_on_while_the_disk_is_slow, 3),
        cmocka_unit_test(the_next_save_and_the_end_wait_for_the_disk),
        cmocka_unit_test(a_failure_in_the_background_is_never_silent),
        AT_STAGE(each_read_of_a_load_may_fail, 1),
        AT_STAGE(each_read_of_a_load_may_fail, 3),
    };
    return scratch_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

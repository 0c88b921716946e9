// The cache's folder, with no driver.
#include "cache/processes.h"

#include "base/clock.h"
#include "single/runtime/cache/store_folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static disk_store store;

// The linker sends the library's calls here, so that its files can come out as someone else's.
// NOLINTBEGIN(clang-diagnostic-reserved-identifier)
__typeof__(geteuid) __real_geteuid, __wrap_geteuid;

static bool mount_changes_owners;

uid_t __wrap_geteuid(void)
{
    return __real_geteuid() + mount_changes_owners;
}
// NOLINTEND(clang-diagnostic-reserved-identifier)

static void open_store(const char *size)
{
    setenv("INSTEP_CACHE_DIR", "deep/cache", true);
    setenv("INSTEP_CACHE_SIZE", size, true);
    assert_ok(store_configure(&store));
}

static store_key key(int number)
{
    store_key made = {0};
    store_key_add(&made, &number, sizeof number);
    return made;
}

#define ENTRY(number) store_path_of(&store, key(number), ENTRY_SUFFIX).text
#define CLAIM(number) store_path_of(&store, key(number), CLAIM_SUFFIX).text

// An entry's bytes all have the value of its number.
static void put(int number, size_t bytes)
{
    void *data = malloc(bytes + 1);
    assert_non_null(data);
    store_write(&store, key(number), memset(data, number, bytes), bytes);
    free(data);
}

static bool has(int number, size_t expected_bytes)
{
    void *data = NULL;
    size_t bytes = 0;
    if (!store_read(&store, key(number), &data, &bytes)) {
        return false;
    }
    assert_int_equal(bytes, expected_bytes);
    for (size_t i = 0; i <= bytes; i++) {
        assert_int_equal(((char *)data)[i], i < bytes ? number : 0);
    }
    free(data);
    return true;
}

static void make_older(const char *path, int seconds)
{
    const struct timespec then = {.tv_sec = time(NULL) - seconds};
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

static int permissions(const char *path)
{
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    return (int)facts.st_mode & 0777;
}

static void the_folder_follows_the_environment(void **state)
{
    (void)state;
    static const char *const names[] = {"INSTEP_CACHE", "INSTEP_CACHE_DIR", "XDG_CACHE_HOME",
                                        "HOME"};
    static const char *const cases[][5] = {
        {"", " /a b \n", "/x", "/h", "/a b"},
        {"", "~/a", "/x", "/h", "/h/a"},
        {"on", " ", "/x", "/h", "/x/instep"},
        {"", "", "x", "/h", "/h/.cache/instep"},
        {"", "", "", "", ""},
        {" Off", "/a", "/x", "/h", ""},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        for (int k = 0; k < COUNT_OF(names); k++) {
            setenv(names[k], cases[i][k], true);
        }
        assert_ok(store_configure(&store));
        assert_string_equal(store.folder, cases[i][4]);
    }
    put(1, 10);
    assert_false(has(1, 10) || store_claim(&store, key(1)) || store.write_failures);
    setenv("INSTEP_CACHE", "disk", true);
    assert_fails(store_configure(&store), INSTEP_ERROR_ARGUMENT, "INSTEP_CACHE", "off");
    unsetenv("INSTEP_CACHE");
    static char long_path[2 * PATH_MAX];
    setenv("INSTEP_CACHE_DIR", memset(long_path, 'a', sizeof long_path - 1), true);
    assert_fails(store_configure(&store), INSTEP_ERROR_ARGUMENT, "INSTEP_CACHE_DIR is too long");
}

static void entries_are_private(void **state)
{
    (void)state;
    open_store("");
    const mode_t before = umask(0);
    put(1, 100);
    umask(before);
    assert_true(has(1, 100));
    assert_int_equal(permissions("deep/cache"), 0700);
    assert_int_equal(permissions(ENTRY(1)), 0600);
    assert_int_equal(chmod(ENTRY(1), 0666), 0);
    assert_false(has(1, 100));
}

static void any_damage_is_seen(void **state)
{
    (void)state;
    enum { BYTES = 24, FILE_BYTES = BYTES + sizeof(store_key) };
    open_store("");
    for (int place = 0; place < FILE_BYTES; place++) {
        put(1, BYTES);
        assert_int_equal(truncate(ENTRY(1), place), 0);
        assert_false(has(1, BYTES));

        put(1, BYTES);
        const int file = open(ENTRY(1), O_RDWR | O_CLOEXEC);
        char byte = 0;
        assert_int_equal(pread(file, &byte, 1, place), 1);
        assert_int_equal(pwrite(file, &(char){(char)(byte ^ 4)}, 1, place), 1);
        close(file);
        assert_false(has(1, BYTES));
    }
    assert_int_equal(store.rejections, 2 * FILE_BYTES);

    put(1, BYTES);
    assert_int_equal(rename(ENTRY(1), ENTRY(2)), 0);
    assert_false(has(2, BYTES));
    assert_int_equal(mkfifo(ENTRY(1), 0600), 0);
    assert_false(has(1, BYTES));
    put(1, BYTES);
    assert_true(has(1, BYTES));
}

static void eviction_takes_the_least_recently_read_and_only_ours(void **state)
{
    (void)state;
    open_store("5 kB");
    for (int i = 1; i <= 4; i++) {
        put(i, 1000);
        make_older(ENTRY(i), 100 - i);
    }
    static const char *const others[] = {"deep/cache/instep-0123.cache", "deep/cache/notes.cache"};
    for (int i = 0; i < COUNT_OF(others); i++) {
        put_file(others[i], "mine");
        make_older(others[i], 1000000);
    }
    put_file(CLAIM(9), "left by a host that went down");
    make_older(CLAIM(9), 1000000);
    assert_true(has(1, 1000));
    put(5, 1000);
    assert_int_equal(store.evictions, 1);
    assert_false(has(2, 1000));
    assert_true(has(1, 1000) && has(3, 1000) && has(4, 1000) && has(5, 1000));
    assert_int_not_equal(access(CLAIM(9), F_OK), 0);

    put(6, 5000);
    assert_int_equal(store.write_failures, 1);
    int64_t files = 0;
    int64_t bytes = 0;
    store_measure(&store, &files, &bytes);
    assert_int_equal(files, 4);
    assert_int_equal(bytes, 4 * (1000 + sizeof(store_key)));
    assert_ok(store_clear(&store));
    assert_string_equal(names_in("deep/cache"), "instep-0123.cache notes.cache");
}

static void write_past_the_size_limit(int index)
{
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){index, index}), 0);
    if (store_claim(&store, key(1))) {
        store_unclaim(&store, key(1));
    }
    put(1, 100);
    _exit(store.write_failures != 1);
}

static void a_folder_that_takes_nothing_only_costs_time(void **state)
{
    (void)state;
    put_file("deep", "a file where the folder should be");
    open_store("");
    assert_false(store_claim(&store, key(1)));
    put(1, 100);
    assert_false(has(1, 100));
    assert_int_equal(store.write_failures, 1);
    assert_int_equal(unlink("deep"), 0);

    open_store("");
    in_children(2, write_past_the_size_limit);
    mount_changes_owners = true;
    put(1, 100);
    mount_changes_owners = false;
    assert_int_equal(store.write_failures, 1);
    assert_string_equal(names_in("deep/cache"), "");
}

static void claim_and_die(int index)
{
    assert_true(store_claim(&store, key(index)));
}

static void no_claim_is_waited_for_without_end(void **state)
{
    (void)state;
    open_store("");
    // Waiting for either of the first two would outlast the test's time limit.
    store.longest_wait = 10000;
    in_children(1, claim_and_die);
    assert_true(store_claim(&store, key(0)));
    put_file(CLAIM(1), "1 another-host");
    assert_int_equal(chmod(CLAIM(1), 0600), 0);
    make_older(CLAIM(1), 20000);
    assert_true(store_claim(&store, key(1)));

    // Its holder lives, and its host's clock is ahead.
    store.longest_wait = 0.1;
    make_older(CLAIM(1), -20000);
    const double start = clock_seconds();
    assert_true(store_claim(&store, key(1)));
    assert_true(clock_seconds() - start >= store.longest_wait);
}

enum { RACERS = 16, RACED_KEYS = 8, RACED_BYTES = 20000 };
static _Atomic int *times_made;

static void get_or_make_each(int index)
{
    (void)index;
    for (int i = 0; i < RACED_KEYS; i++) {
        const bool is_claimed = !has(i, RACED_BYTES) && store_claim(&store, key(i));
        if (!has(i, RACED_BYTES)) {
            times_made[i]++;
            usleep(10000);
            put(i, RACED_BYTES);
        }
        if (is_claimed) {
            store_unclaim(&store, key(i));
        }
    }
}

static void of_16_ranks_one_does_the_work(void **state)
{
    (void)state;
    open_store("");
    store.longest_wait = 300;
    times_made = shared_memory(RACED_KEYS * sizeof *times_made);
    in_children(RACERS, get_or_make_each);
    for (int i = 0; i < RACED_KEYS; i++) {
        assert_int_equal(times_made[i], 1);
    }
    assert_null(strstr(names_in("deep/cache"), CLAIM_SUFFIX));
}

static void read_write_and_clear(int index)
{
    for (int turn = 0; turn < 24; turn++) {
        put((index + turn) % RACED_KEYS, RACED_BYTES);
        has(index * turn % RACED_KEYS, RACED_BYTES);
        if (turn == index) {
            assert_ok(store_clear(&store));
        }
    }
    assert_int_equal(store.rejections, 0);
}

static void readers_never_see_half_an_entry(void **state)
{
    (void)state;
    open_store("100 kB");
    in_children(RACERS, read_write_and_clear);
    put(0, RACED_BYTES);
    int64_t files = 0;
    int64_t bytes = 0;
    store_measure(&store, &files, &bytes);
    assert_in_range(bytes, RACED_BYTES, store.limit_bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_folder_follows_the_environment),
        scratch_test(entries_are_private),
        scratch_test(any_damage_is_seen),
        scratch_test(eviction_takes_the_least_recently_read_and_only_ours),
        scratch_test(a_folder_that_takes_nothing_only_costs_time),
        scratch_test(no_claim_is_waited_for_without_end),
        scratch_test(of_16_ranks_one_does_the_work),
        scratch_test(readers_never_see_half_an_entry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// Paths, and single files.
#include "storage.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void paths_are_taken_as_people_type_them(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"/", "/"},    {"//a//b c/", "/a/b c"}, {"./a/./.b", "/dev/a/.b"},
        {".", "/dev"}, {"../重", "/dev/../重"},
    };
    assert_int_equal(chdir("/dev"), 0);
    path_text path;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(path_make_absolute(cases[i][0], &path));
        assert_string_equal(path.text, cases[i][1]);
    }
    assert_fails(path_make_absolute("", &path), INSTEP_ERROR_ARGUMENT, "empty");
}

static void the_longest_path_leaves_room_for_any_shard(void **state)
{
    (void)state;
    char typed[PATH_MAX] = "/";
    path_text path;
    memset(typed + 1, 'a', 3967);
    assert_fails(path_make_absolute(typed, &path), INSTEP_ERROR_ARGUMENT, "3967 bytes");
    typed[3967] = '\0';
    assert_ok(path_make_absolute(typed, &path));
    assert_ok(
        path_join(path.text, "save-999999999999999999-step-9223372036854775807.removing", &path));
    assert_ok(shard_path(path.text, MAX_SHARDS - 1, &path));
    assert_string_equal(strrchr(path.text, '/'), "/shard-1048575.safetensors");
    assert_fails(path_join(path.text, typed, &path), INSTEP_ERROR_ARGUMENT, "too long");
}

static void only_plain_files_are_opened(void **state)
{
    (void)state;
    put_file("plain", "12345");
    assert_int_equal(symlink("plain", "link") | mkfifo("pipe", 0600) | mkdir("folder", 0700), 0);
    int file = 0;
    int64_t bytes = 0;
    assert_fails(file_open_plain("link", false, &file, &bytes), INSTEP_ERROR_FILE,
                 "link is a link");
    assert_fails(file_open_plain("pipe", true, &file, &bytes), INSTEP_ERROR_FILE, "not a plain");
    assert_fails(file_open_plain("folder", true, &file, &bytes), INSTEP_ERROR_FILE, "a folder");
    assert_fails(file_open_plain("absent", true, &file, &bytes), INSTEP_ERROR_FILE, "absent");
    assert_fails(file_create("link", &file), INSTEP_ERROR_FILE, "link", "exists");

    assert_ok(file_open_plain("link", true, &file, &bytes));
    assert_int_equal(bytes, 5);
    assert_int_equal(fcntl(file, F_GETFD), FD_CLOEXEC);
    char data[5];
    assert_fails(file_read_at(file, "link", 1, 5, data), INSTEP_ERROR_FILE, "link is cut short");
    close(file);
}

static void interruptions_and_short_transfers_lose_nothing(void **state)
{
    (void)state;
    int file = 0;
    int64_t bytes = 0;
    char got[16] = "";
    watch.stutters = true;
    assert_ok(file_create("data", &file));
    assert_ok(file_write(file, "data", "abcdefghijk", 11));
    assert_ok(file_sync_and_close(file, "data"));
    assert_ok(file_open_plain("data", false, &file, &bytes));
    assert_ok(file_read_at(file, "data", 1, bytes - 1, got));
    assert_string_equal(got, "bcdefghijk");
    close(file);
}

static void a_full_disk_is_named(void **state)
{
    (void)state;
    int file = open("/dev/full", O_WRONLY);
    assert_fails(file_write(file, "shard", "x", 1), INSTEP_ERROR_FILE, "write shard",
                 "disk is full");
    close(file);
    // Network file systems tell only now.
    assert_ok(file_create("late", &file));
    watch.sync_error = EDQUOT;
    assert_fails(file_sync_and_close(file, "late"), INSTEP_ERROR_FILE, "late", "quota is used up");
}

static void folders_are_made_to_last_under_the_umask(void **state)
{
    (void)state;
    assert_int_equal(mkdir("a", 0700), 0);
    const mode_t before = umask(007);
    watch.trace[0] = '\0';
    assert_ok(folder_make("a/b/c/"));
    assert_string_equal(watch.trace, "mkdir b; sync a; mkdir c; sync b; ");
    int file = 0;
    assert_ok(file_create("a/file", &file));
    close(file);
    umask(before);
    struct stat folder_facts;
    struct stat file_facts;
    assert_int_equal(stat("a/b/c", &folder_facts) | stat("a/file", &file_facts), 0);
    assert_int_equal(folder_facts.st_mode & 0777, 0770);
    assert_int_equal(file_facts.st_mode & 0777, 0660);

    assert_fails(folder_make("a/file/d"), INSTEP_ERROR_FILE, "a/file is not a folder");
    assert_int_equal(symlink("unmounted", "dangling"), 0);
    assert_fails(folder_make("dangling"), INSTEP_ERROR_FILE, "follow the link");
    watch.sync_error = EINVAL;
    assert_ok(folder_make("without sync"));
}

static void shown_text_cannot_drive_a_terminal(void **state)
{
    (void)state;
    assert_string_equal(shown("a/\"é重😀\"").text, "a/\"é重😀\"");
    assert_string_equal(shown("\033[2J\n\177").text, "\\x1b[2J\\x0a\\x7f");
    // A C1 control, as UTF-8 and alone; an overlong escape; a surrogate; and half a character.
    assert_string_equal(shown("\xc2\x9b \x9b \xc0\x9b \xed\xa0\x80 \xe9\x87").text,
                        "\\xc2\\x9b \\x9b \\xc0\\x9b \\xed\\xa0\\x80 \\xe9\\x87");
    char endless[1024] = "";
    for (int i = 0; i < 300; i++) {
        APPEND_TEXT(endless, "重");
    }
    const shown_text cut = shown(endless);
    assert_string_equal(cut.text + strlen(cut.text) - 6, "重...");
}

int test_files(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(paths_are_taken_as_people_type_them),
        scratch_test(the_longest_path_leaves_room_for_any_shard),
        scratch_test(only_plain_files_are_opened),
        scratch_test(interruptions_and_short_transfers_lose_nothing),
        scratch_test(a_full_disk_is_named),
        scratch_test(folders_are_made_to_last_under_the_umask),
        scratch_test(shown_text_cannot_drive_a_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

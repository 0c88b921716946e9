// Listing, committing and removing checkpoints.
#include "storage.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const number_range none_damaged = {0};

// With one shard, and a manifest of that version.
static instep_status save_as(char version, int64_t step, folder_entry *begun)
{
    TRY(folder_begin("run", step, begun));
    path_text path;
    TRY(path_join("run", begun->name, &path));
    TRY(shard_path(path.text, 0, &path));
    put_file(path.text, "12345678");
    saved_shard shard = {8, (uint64_t[]){0}};
    const manifest contents = {.chunk_bytes = 4096, .shards = &shard, .shard_count = 1};
    char *text = NULL;
    int64_t bytes = 0;
    TRY(manifest_to_text(&contents, &text, &bytes));
    *strchr(text, '1') = version;
    manifest_seal(text, bytes);
    const instep_status status = folder_commit("run", begun, text, bytes);
    free(text);
    return status;
}

static void save_steps(int64_t first, int64_t last)
{
    assert_ok(folder_make("run"));
    for (int64_t step = first; step <= last; step++) {
        folder_entry begun;
        assert_ok(save_as('1', step, &begun));
    }
}

// Their numbers, as in "3? 2 1", where the third is partial.
static const char *listed(void)
{
    static char all[256];
    folder_entry *entries = NULL;
    int64_t count = 0;
    assert_ok(folder_list("run", &entries, &count));
    all[0] = '\0';
    for (int64_t i = 0; i < count; i++) {
        APPEND_TEXT(all, "%s%" PRId64 "%s", i ? " " : "", entries[i].number,
                    entries[i].is_partial ? "?" : "");
    }
    free(entries);
    return all;
}

static const char *prune(int32_t keep, number_range damaged)
{
    warnings_start();
    folder_prune("run", keep, damaged);
    return warnings_end();
}

static void only_our_own_names_are_listed(void **state)
{
    (void)state;
    assert_string_equal(listed(), "");
    const char *folders[] = {
        "run",
        "run/save-999999-step-900",
        "run/save-1000000-step-20",
        "run/save-1000001-step-30.partial",
        "run/save-000005-step-1.removing",
        "run/save-7-step-1",
        "run/save-0000008-step-1",
        "run/save-000009-step-01",
        "run/save-000010-step--1",
        "run/save-000011-step-1.copy",
        "run/save-000012-step-9223372036854775808",
        "run/save-99999999999999999999-step-1",
    };
    for (int i = 0; i < COUNT_OF(folders); i++) {
        assert_int_equal(mkdir(folders[i], 0700), 0);
    }
    put_file("run/save-1000002-step-1", "a file");
    assert_int_equal(symlink("save-999999-step-900", "run/save-1000003-step-1"), 0);
    folder_entry *entries = NULL;
    int64_t count = 0;
    assert_fails(folder_list("run", &entries, &count), INSTEP_ERROR_FILE, "run/save-1000003-step-1",
                 "is a link");

    folder_entry begun;
    assert_ok(folder_begin("run", 1, &begun));
    assert_string_equal(begun.name, "save-1000004-step-1.partial");
    assert_fails(folder_list("run", &entries, &count), INSTEP_ERROR_FILE, "is a link");
    assert_ok(folder_commit("run", &begun, "", 0));
    assert_string_equal(listed(), "1000004 1000001? 1000000 999999");
    assert_int_equal(mkdir("run/save-999999999999999999-step-1", 0700), 0);
    assert_fails(folder_begin("run", 1, &begun), INSTEP_ERROR_FILE, "highest number");
    assert_fails(folder_list("run/save-1000002-step-1", &entries, &count), INSTEP_ERROR_FILE,
                 "Not a directory");
}

static void all_is_synced_before_the_rename_that_commits(void **state)
{
    (void)state;
    save_steps(10, 10);
    watch.trace[0] = '\0';
    save_steps(5, 5);
    assert_string_equal(prune(1, none_damaged), "");
    assert_string_equal(watch.trace, "mkdir save-000002-step-5.partial; sync manifest.json; "
                                     "sync save-000002-step-5.partial; "
                                     "rename to save-000002-step-5; sync run; "
                                     "rename to save-000001-step-10.removing; sync run; "
                                     "unlink manifest.json; unlink shard-00000.safetensors; "
                                     "rmdir save-000001-step-10.removing; ");
    assert_true(path_is_checkpoint("run/save-000002-step-5"));
    assert_false(path_is_checkpoint("run"));
}

static int save_and_prune(void)
{
    folder_entry begun;
    const instep_status status = save_as('1', 2, &begun);
    folder_prune("run", 1, none_damaged);
    return (int)status;
}

static void a_kill_at_any_call_leaves_only_whole_checkpoints(void **state)
{
    (void)state;
    save_steps(1, 1);
    int kills = 0;
    for (int status = DIED; status == DIED; kills += status == DIED) {
        watch.dies_at = kills + 1;
        status = run_in_child(save_and_prune);
        watch.dies_at = 0;

        folder_entry *entries = NULL;
        int64_t count = 0;
        int whole = 0;
        assert_ok(folder_list("run", &entries, &count));
        for (int64_t i = 0; i < count; i++) {
            path_text path;
            assert_ok(path_join("run", entries[i].name, &path));
            if (!entries[i].is_partial) {
                assert_string_equal(names_in(path.text), "manifest.json shard-00000.safetensors");
                whole++;
            }
        }
        free(entries);
        assert_true(whole > 0);

        assert_int_equal(save_and_prune(), INSTEP_OK);
        assert_null(strchr(names_in("run"), ' '));
    }
    assert_int_equal(kills, 10);
}

static void a_failed_save_frees_its_room_and_stays_to_be_seen(void **state)
{
    (void)state;
    save_steps(1, 1);
    folder_entry begun;
    watch.sync_error = ENOSPC;
    assert_fails(save_as('1', 2, &begun), INSTEP_ERROR_FILE, "manifest.json");
    folder_give_up("run", &begun);
    assert_fails(INSTEP_ERROR_FILE, INSTEP_ERROR_FILE, "manifest.json", "disk is full");
    assert_string_equal(names_in("run/save-000002-step-2.partial"), "");

    // One that was killed could not give up.
    assert_fails(save_as('1', 3, &begun), INSTEP_ERROR_FILE, "manifest.json");
    watch.sync_error = 0;
    save_steps(4, 4);
    assert_string_equal(names_in("run/save-000003-step-3.partial"), "");
    assert_string_equal(listed(), "4 3? 2? 1");
    assert_string_equal(prune(-1, none_damaged), "");
    assert_string_equal(names_in("run"), "save-000001-step-1 save-000004-step-4");
}

static void damaged_checkpoints_do_not_count_as_kept(void **state)
{
    (void)state;
    save_steps(1, 8);
    put_file("run/save-000007-step-7/shard-00000.safetensors", "1234567");
    put_file("run/save-000006-step-6/manifest.json", "{");
    assert_string_equal(prune(2, (number_range){.after = 3, .last = 5}), "");
    assert_string_equal(listed(), "8 7 6 5 4 3");
    assert_string_equal(prune(2, none_damaged), "");
    assert_string_equal(listed(), "8 7 6 5");
    assert_string_equal(prune(0, none_damaged), "");
    assert_string_equal(listed(), "8");
}

static void what_instep_did_not_write_is_never_removed(void **state)
{
    (void)state;
    save_steps(1, 4);
    folder_entry begun;
    assert_ok(save_as('2', 5, &begun));
    save_steps(6, 7);
    put_file("run/save-000001-step-1/KEEP", "mine");
    put_file("run/save-000002-step-2/shard-1.safetensors", "mine");
    assert_int_equal(symlink("../../elsewhere", "run/save-000003-step-3/shard-00001.safetensors") |
                         rename("run/save-000004-step-4", "elsewhere") |
                         symlink("../elsewhere", "run/save-000004-step-4") |
                         symlink("../elsewhere", "run/save-000004-step-4.partial") |
                         symlink("../elsewhere", "run/save-000004-step-4.removing"),
                     0);
    save_steps(8, 8);
    assert_string_equal(prune(1, none_damaged), "");
    assert_string_equal(listed(), "8 5 3 2 1");
    assert_string_equal(names_in("elsewhere"), "manifest.json shard-00000.safetensors");
    assert_string_equal(names_in("run/save-000002-step-2"),
                        "manifest.json shard-00000.safetensors shard-1.safetensors");
}

static void a_manifest_that_cannot_be_read_may_be_newer_and_stays(void **state)
{
    (void)state;
    save_steps(1, 3);
    assert_int_equal(truncate("run/save-000001-step-1/manifest.json", MAX_MANIFEST_BYTES + 1), 0);
    assert_int_equal(unlink("run/save-000002-step-2/manifest.json"), 0);
    assert_non_null(
        strstr(prune(1, none_damaged), "warning: run/save-000001-step-1 is not removed"));
    assert_string_equal(listed(), "3 1");
}

static void a_file_that_nfs_still_holds_only_delays_the_removal(void **state)
{
    (void)state;
    save_steps(1, 2);
    put_file("run/save-000001-step-1/.nfs00000000012a4f0c00000003", "open elsewhere");
    assert_string_equal(prune(1, none_damaged), "");
    assert_string_equal(listed(), "2");
    assert_int_equal(unlink("run/save-000001-step-1.removing/.nfs00000000012a4f0c00000003"), 0);
    save_steps(3, 3);
    assert_string_equal(names_in("run"), "save-000002-step-2 save-000003-step-3");
}

static void a_huge_manifest_is_refused_unread(void **state)
{
    (void)state;
    put_file(MANIFEST_FILE, "{");
    assert_int_equal(truncate(MANIFEST_FILE, MAX_MANIFEST_BYTES + 1), 0);
    char *text = NULL;
    int64_t bytes = 0;
    assert_fails(checkpoint_read_manifest(".", &text, &bytes), INSTEP_ERROR_FILE, MANIFEST_FILE,
                 "may have 268435456");
    assert_null(text);
}

int test_folder(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(only_our_own_names_are_listed),
        scratch_test(all_is_synced_before_the_rename_that_commits),
        scratch_test(a_kill_at_any_call_leaves_only_whole_checkpoints),
        scratch_test(a_failed_save_frees_its_room_and_stays_to_be_seen),
        scratch_test(damaged_checkpoints_do_not_count_as_kept),
        scratch_test(what_instep_did_not_write_is_never_removed),
        scratch_test(a_manifest_that_cannot_be_read_may_be_newer_and_stays),
        scratch_test(a_file_that_nfs_still_holds_only_delays_the_removal),
        scratch_test(a_huge_manifest_is_refused_unread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

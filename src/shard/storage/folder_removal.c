// All that instep ever deletes. In doubt it keeps, and says so.
#include "shard/storage/folder_names.h"

#include "base/log.h"
#include "base/text.h"
#include "shard/storage/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// ---- The files of one checkpoint

static bool is_our_name(const char *name)
{
    char digits[8];
    char ours[32] = MANIFEST_FILE;
    if (sscanf(name, "shard-%7[0123456789]", digits) == 1) {
        FORMAT_TEXT(ours, SHARD_FILE, (int)strtol(digits, NULL, 10));
    }
    return strcmp(name, ours) == 0;
}

static bool is_our_file(int opened, const char *name)
{
    struct stat facts;
    return is_our_name(name) && fstatat(opened, name, &facts, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(facts.st_mode);
}

// NFS renames a deleted file so while someone has it open, and removes it afterwards.
static bool is_nfs_leftover(const char *name)
{
    return strncmp(name, ".nfs", 4) == 0 && name[4] != '\0' &&
           name[4 + strspn(name + 4, "0123456789abcdefABCDEF")] == '\0';
}

static instep_status refuse_foreign(int opened, const char *name, void *context)
{
    (void)context;
    return is_our_file(opened, name) || is_nfs_leftover(name)
               ? INSTEP_OK
               : FAIL(INSTEP_ERROR_UNSUPPORTED, "instep did not write \"%s\" in it",
                      shown(name).text);
}

static instep_status unlink_ours(int opened, const char *name, void *context)
{
    (void)context;
    const bool fails = is_our_file(opened, name) && unlinkat(opened, name, 0) != 0;
    return fails && errno != ENOENT ? FAIL_ON_FILE("remove", name) : INSTEP_OK;
}

// The manifest goes first, so that what is left never passes for a checkpoint.
static instep_status empty_out(const char *checkpoint)
{
    const int opened = file_open(checkpoint, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (opened < 0) {
        return errno == ENOENT ? INSTEP_OK : FAIL_ON_FILE("open", checkpoint);
    }
    const instep_status status = unlink_ours(opened, MANIFEST_FILE, NULL);
    close(opened);
    TRY(status);
    return folder_walk(checkpoint, false, unlink_ours, NULL);
}

static instep_status remove_whole(const char *checkpoint)
{
    TRY(empty_out(checkpoint));
    // What NFS has left goes by itself, and a later save comes back for the folder.
    const bool is_done =
        rmdir(checkpoint) == 0 || errno == ENOENT || errno == ENOTEMPTY || errno == EEXIST;
    return is_done ? INSTEP_OK : FAIL_ON_FILE("remove", checkpoint);
}

// ---- What a committed checkpoint is

static bool has_its_shards(const char *checkpoint, const manifest *contents)
{
    for (int32_t i = 0; i < contents->shard_count; i++) {
        path_text path;
        struct stat facts;
        if (shard_path(checkpoint, i, &path) != INSTEP_OK || lstat(path.text, &facts) != 0 ||
            !S_ISREG(facts.st_mode) || facts.st_size != contents->shards[i].bytes) {
            return false;
        }
    }
    return true;
}

static bool looks_whole(const char *checkpoint)
{
    char *text = NULL;
    int64_t bytes = 0;
    manifest contents = {0};
    const bool is_whole = checkpoint_read_manifest(checkpoint, &text, &bytes) == INSTEP_OK &&
                          manifest_shards_from_text(text, bytes, &contents) == INSTEP_OK &&
                          has_its_shards(checkpoint, &contents);
    manifest_free(&contents);
    free(text);
    return is_whole;
}

// Fails for a manifest that is, or for all we can read may be, a newer version's.
static instep_status refuse_newer(const char *checkpoint)
{
    path_text path;
    struct stat facts;
    TRY(path_join(checkpoint, MANIFEST_FILE, &path));
    if (lstat(path.text, &facts) != 0 && errno == ENOENT) {
        return INSTEP_OK;
    }
    char *text = NULL;
    int64_t bytes = 0;
    TRY(checkpoint_read_manifest(checkpoint, &text, &bytes));
    const instep_status status = manifest_check_seal(text, bytes);
    free(text);
    return status == INSTEP_ERROR_UNSUPPORTED ? status : INSTEP_OK;
}

// ---- The folder

// It is renamed first, so that a kill leaves nothing that looks damaged or unfinished.
static instep_status retire(const char *folder, const folder_entry *entry, const char *path)
{
    TRY(folder_walk(path, false, refuse_foreign, NULL));
    if (!entry->is_partial) {
        TRY(refuse_newer(path));
    }
    path_text removing;
    TRY(folder_entry_path(folder, entry, SAVE_REMOVING, &removing));
    if (rename(path, removing.text) != 0) {
        return FAIL_ON_FILE("rename", path);
    }
    TRY(folder_sync(folder));
    return remove_whole(removing.text);
}

// What is not ours to remove was put there on purpose, and needs no warning at every save.
static void log_if_left(instep_status status, const char *path)
{
    if (status != INSTEP_OK) {
        log_line(status == INSTEP_ERROR_UNSUPPORTED ? LOG_INFO : LOG_WARN, "%s is not removed: %s",
                 path, instep_error_message());
    }
}

static void clear_all(const char *folder, save_state state, instep_status (*clear)(const char *))
{
    folder_entry *entries = NULL;
    int64_t count = 0;
    log_if_left(folder_list_states(folder, 1U << state, &entries, &count), "what is unfinished");
    for (int64_t i = 0; i < count; i++) {
        path_text path;
        if (path_join(folder, entries[i].name, &path) == INSTEP_OK) {
            log_if_left(clear(path.text), path.text);
        }
    }
    free(entries);
}

void folder_free_room(const char *folder)
{
    clear_all(folder, SAVE_PARTIAL, empty_out);
    clear_all(folder, SAVE_REMOVING, remove_whole);
}

void folder_give_up(const char *folder, const folder_entry *begun)
{
    failure cause;
    failure_keep(&cause, INSTEP_ERROR_FILE);
    path_text path;
    if (folder_entry_path(folder, begun, SAVE_PARTIAL, &path) == INSTEP_OK) {
        log_if_left(empty_out(path.text), path.text);
    }
    failure_raise(&cause);
}

void folder_prune(const char *folder, int32_t keep, number_range damaged)
{
    folder_entry *entries = NULL;
    int64_t count = 0;
    log_if_left(folder_list(folder, &entries, &count), "what is old");
    int32_t kept = 0;
    for (const folder_entry *entry = entries; count-- > 0; entry++) {
        path_text path;
        if (path_join(folder, entry->name, &path) != INSTEP_OK) {
            continue;
        }
        // The last good one stays, whatever is asked.
        if (entry->is_partial || (keep >= 0 && kept >= keep && kept > 0)) {
            log_if_left(retire(folder, entry, path.text), path.text);
        } else if (keep >= 0) {
            const bool is_damaged = entry->number > damaged.after && entry->number <= damaged.last;
            kept += !is_damaged && looks_whole(path.text);
        }
    }
    free(entries);
}

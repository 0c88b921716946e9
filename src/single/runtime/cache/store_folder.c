#include "single/runtime/cache/store_folder.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/environment.h"
#include "base/system.h"
#include "base/text.h"
#include "base/typed_path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PREFIX "instep-"
#define DEFAULT_LIMIT_BYTES (256 * MIB)

enum { KEY_DIGITS = 32, LONGEST_WAIT_SECONDS = 10 };

// A claim or a part this old was left by a process that died.
enum { LITTER_SECONDS = 3600 };

// ---- Where it is

// As XDG says, a path that is not absolute counts as unset.
static bool use_folder_under(disk_store *store, const char *variable, const char *rest)
{
    const char *base = environment_text(variable);
    if (!base || base[0] != '/' || strlen(base) + strlen(rest) >= sizeof store->folder) {
        return false;
    }
    FORMAT_TEXT(store->folder, "%s%s", base, rest);
    return true;
}

instep_status store_configure(disk_store *store)
{
    *store = (disk_store){.limit_bytes = DEFAULT_LIMIT_BYTES, .longest_wait = LONGEST_WAIT_SECONDS};
    bool is_on = true;
    TRY(environment_flag("INSTEP_CACHE", &is_on));
    TRY(environment_bytes("INSTEP_CACHE_SIZE", &store->limit_bytes));
    const char *typed = environment_text("INSTEP_CACHE_DIR");
    if (is_on && typed) {
        return typed_path_read("INSTEP_CACHE_DIR", typed, store->folder, sizeof store->folder);
    }
    if (is_on && !use_folder_under(store, "XDG_CACHE_HOME", "/instep")) {
        use_folder_under(store, "HOME", "/.cache/instep");
    }
    return INSTEP_OK;
}

store_path store_path_of(const disk_store *store, store_key key, const char *suffix)
{
    store_path path;
    FORMAT_TEXT(path.text, "%s/" PREFIX "%016" PRIx64 "%016" PRIx64 ".%s", store->folder,
                key.words[0], key.words[1], suffix);
    return path;
}

bool store_owns(const struct stat *facts)
{
    return S_ISREG(facts->st_mode) && facts->st_uid == geteuid() &&
           (facts->st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void store_make_folder(const disk_store *store)
{
    if (access(store->folder, F_OK) == 0) {
        return;
    }
    store_path path;
    FORMAT_TEXT(path.text, "%s/", store->folder);
    for (char *slash = strchr(path.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path.text, S_IRWXU);
        *slash = '/';
    }
}

// ---- What it holds

typedef struct stored_file {
    char name[64];
    bool is_entry;
    int64_t bytes;
    double last_used;
} stored_file;

typedef struct listing {
    DIR *folder;
    stored_file *files;
    int64_t count;
    int64_t capacity;
    int64_t entries;
    int64_t entry_bytes;
} listing;

// Null unless the name is one of ours.
static const char *suffix_of(const char *name)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0) {
        return NULL;
    }
    const char *digits = name + strlen(PREFIX);
    if (strspn(digits, "0123456789abcdef") != KEY_DIGITS || digits[KEY_DIGITS] != '.') {
        return NULL;
    }
    const char *suffix = digits + KEY_DIGITS + 1;
    const bool is_part = strlen(suffix) == strlen(PART_SUFFIX) &&
                         strncmp(suffix, PART_SUFFIX, strcspn(PART_SUFFIX, "X")) == 0;
    const bool is_ours =
        is_part || strcmp(suffix, ENTRY_SUFFIX) == 0 || strcmp(suffix, CLAIM_SUFFIX) == 0;
    return is_ours ? suffix : NULL;
}

static listing list_files(const disk_store *store)
{
    listing list = {.folder = store->folder[0] ? opendir(store->folder) : NULL};
    for (const struct dirent *item = NULL; list.folder && (item = readdir(list.folder));) {
        const char *suffix = suffix_of(item->d_name);
        struct stat facts;
        if (!suffix || fstatat(dirfd(list.folder), item->d_name, &facts, AT_SYMLINK_NOFOLLOW) ||
            !S_ISREG(facts.st_mode) || facts.st_uid != geteuid() ||
            RESERVE(list.files, list.capacity, list.count + 1) != INSTEP_OK) {
            continue;
        }
        stored_file *file = &list.files[list.count++];
        COPY_TEXT(file->name, item->d_name);
        file->is_entry = strcmp(suffix, ENTRY_SUFFIX) == 0;
        file->bytes = facts.st_size;
        file->last_used = modification_seconds(&facts);
        list.entries += file->is_entry;
        list.entry_bytes += file->is_entry ? file->bytes : 0;
    }
    return list;
}

static void close_listing(listing *list)
{
    if (list->folder) {
        closedir(list->folder);
    }
    free(list->files);
}

static bool remove_file(const listing *list, const stored_file *file)
{
    return unlinkat(dirfd(list->folder), file->name, 0) == 0;
}

static int least_recent_first(const void *a, const void *b)
{
    const double difference =
        ((const stored_file *)a)->last_used - ((const stored_file *)b)->last_used;
    return (difference > 0) - (difference < 0);
}

void store_trim(disk_store *store, int64_t bytes)
{
    // Listing a shared folder is slow, so it waits until enough was written to matter; and then
    // room is made for some time to come.
    const int64_t between_trims = store->limit_bytes / 64;
    const int64_t after_trim = store->limit_bytes - store->limit_bytes / 8;
    if (atomic_fetch_sub(&store->bytes_until_trim, bytes) >= bytes) {
        return;
    }
    listing list = list_files(store);
    if (list.count > 1) {
        qsort(list.files, (size_t)list.count, sizeof *list.files, least_recent_first);
    }
    const bool is_over = list.entry_bytes > store->limit_bytes;
    const double now = (double)time(NULL);
    for (int64_t i = 0; i < list.count; i++) {
        const stored_file *file = &list.files[i];
        // An entry that fits the limit alone is not evicted to make spare room.
        const int64_t wanted = list.entries > 1 ? after_trim : store->limit_bytes;
        if (file->is_entry && is_over && list.entry_bytes > wanted) {
            store->evictions += remove_file(&list, file);
            list.entry_bytes -= file->bytes;
            list.entries--;
        } else if (!file->is_entry && now - file->last_used > LITTER_SECONDS) {
            remove_file(&list, file);
        }
    }
    store->bytes_until_trim = smaller(between_trims, store->limit_bytes - list.entry_bytes);
    close_listing(&list);
}

void store_measure(const disk_store *store, int64_t *files, int64_t *bytes)
{
    listing list = list_files(store);
    *files = list.entries;
    *bytes = list.entry_bytes;
    close_listing(&list);
}

instep_status store_clear(disk_store *store)
{
    listing list = list_files(store);
    instep_status status = INSTEP_OK;
    for (int64_t i = 0; i < list.count; i++) {
        if (!remove_file(&list, &list.files[i]) && errno != ENOENT) {
            status = FAIL(INSTEP_ERROR_FILE, "cannot remove %s from %s: %s", list.files[i].name,
                          shown(store->folder).text, strerror(errno));
        }
    }
    close_listing(&list);
    return status;
}

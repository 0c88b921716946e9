// The store's entries and claims.
#include "single/runtime/cache/store.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "single/runtime/cache/store_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <xxhash.h>

// ---- Keys

void store_key_add(store_key *key, const void *data, size_t bytes)
{
    const XXH128_hash_t part = XXH3_128bits(data, bytes);
    const uint64_t both[] = {key->words[0], key->words[1], part.low64, part.high64};
    const XXH128_hash_t joined = XXH3_128bits(both, sizeof both);
    *key = (store_key){{joined.low64, joined.high64}};
}

void store_key_add_text(store_key *key, const char *text)
{
    store_key_add(key, text, text ? strlen(text) : 0);
}

// ---- Entries. A file is the bytes, and then their seal. Nothing is synced: what a crash leaves
// half written has no valid seal.

static store_key seal_of(store_key key, const void *data, size_t bytes)
{
    store_key_add_text(&key, "an entry of instep's cache, version 1");
    store_key_add(&key, data, bytes);
    return key;
}

// It does not wait as on a pipe, or follow a link.
static FILE *open_to_read(const char *path, struct stat *facts)
{
    const int opened = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    FILE *file = opened >= 0 && fstat(opened, facts) == 0 ? fdopen(opened, "r") : NULL;
    if (opened >= 0 && !file) {
        close(opened);
    }
    return file;
}

static char *read_sealed(FILE *file, store_key key, size_t bytes)
{
    char *data = calloc(bytes + 1, 1);
    store_key seal;
    if (data && fread(data, 1, bytes, file) == bytes && fread(&seal, sizeof seal, 1, file) == 1 &&
        store_key_equals(seal, seal_of(key, data, bytes))) {
        return data;
    }
    free(data);
    return NULL;
}

bool store_read(disk_store *store, store_key key, void **data, size_t *bytes)
{
    const store_path path = store_path_of(store, key, ENTRY_SUFFIX);
    struct stat facts;
    FILE *file = store->folder[0] ? open_to_read(path.text, &facts) : NULL;
    if (!file) {
        return false;
    }
    const int64_t length = facts.st_size - (int64_t)sizeof(store_key);
    const bool is_plausible = store_owns(&facts) && length >= 0 && length <= INT32_MAX;
    char *whole = is_plausible ? read_sealed(file, key, (size_t)length) : NULL;
    if (whole) {
        futimens(fileno(file), NULL); // Eviction goes by this, as few mounts keep access times.
        *data = whole;
        *bytes = (size_t)length;
    } else {
        store_reject(store, key);
    }
    fclose(file);
    return whole != NULL;
}

void store_reject(disk_store *store, store_key key)
{
    const store_path path = store_path_of(store, key, ENTRY_SUFFIX);
    log_line(LOG_INFO, "%s is of no use, and will be made anew", shown(path.text).text);
    store->rejections++;
    struct stat facts;
    if (lstat(path.text, &facts) == 0 && facts.st_uid == geteuid()) {
        unlink(path.text);
    }
}

// Past `ulimit -f`, a write would end the process with SIGXFSZ.
static bool may_write(size_t bytes)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

// Closes the file. On failure, errno says why.
static bool write_sealed(int opened, store_key key, const void *data, size_t bytes)
{
    // Some mounts change a file's owner or mode. It would then never be read, or evicted.
    struct stat facts;
    errno = EPERM;
    FILE *file = fstat(opened, &facts) == 0 && store_owns(&facts) ? fdopen(opened, "w") : NULL;
    if (!file) {
        close(opened);
        return false;
    }
    const store_key seal = seal_of(key, data, bytes);
    const bool is_written =
        fwrite(data, 1, bytes, file) == bytes && fwrite(&seal, sizeof seal, 1, file) == 1;
    return fclose(file) == 0 && is_written;
}

// Gives 0, or an errno.
static int commit_entry(const disk_store *store, store_key key, const void *data, size_t bytes)
{
    const size_t file_bytes = bytes + sizeof(store_key);
    if (file_bytes > (size_t)store->limit_bytes || !may_write(file_bytes)) {
        return EFBIG;
    }
    store_make_folder(store);
    store_path part = store_path_of(store, key, PART_SUFFIX);
    const int opened = mkostemp(part.text, O_CLOEXEC);
    if (opened < 0) {
        return errno;
    }
    if (write_sealed(opened, key, data, bytes) &&
        rename(part.text, store_path_of(store, key, ENTRY_SUFFIX).text) == 0) {
        return 0;
    }
    const int cause = errno;
    unlink(part.text);
    return cause;
}

void store_write(disk_store *store, store_key key, const void *data, size_t bytes)
{
    if (!store->folder[0]) {
        return;
    }
    const int cause = commit_entry(store, key, data, bytes);
    if (cause == 0) {
        store->writes++;
        store_trim(store, (int64_t)(bytes + sizeof(store_key)));
    } else if (store->write_failures++ == 0) {
        log_line(LOG_INFO, "cannot write to the cache in %s, which only costs time: %s",
                 shown(store->folder).text, strerror(cause));
    }
}

// ---- Claims. They are advice and no locks: if two hold one, the same entry is written twice.

// A claim's text is "<process> <host>".
typedef struct claimant {
    char text[320];
} claimant;

static claimant claimant_named(long process)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    claimant named;
    FORMAT_TEXT(named.text, "%ld %s", process, host);
    return named;
}

static bool try_to_claim(const char *path)
{
    const int opened = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (opened < 0) {
        return false;
    }
    const claimant self = claimant_named(getpid());
    if (may_write(sizeof self)) {
        dprintf(opened, "%s", self.text);
    }
    close(opened);
    return true;
}

typedef enum claim_state { CLAIM_GONE, CLAIM_HELD, CLAIM_ABANDONED } claim_state;

static claim_state look_at_claim(const disk_store *store, const char *path)
{
    struct stat facts;
    FILE *file = open_to_read(path, &facts);
    if (!file) {
        return CLAIM_GONE;
    }
    claimant holder = {""};
    const bool is_ours = store_owns(&facts);
    const bool is_named = is_ours && fgets(holder.text, sizeof holder.text, file);
    fclose(file);
    if (!is_ours) {
        return CLAIM_GONE;
    }
    const long process = is_named ? strtol(holder.text, NULL, 10) : 0;
    const bool is_dead = process > 0 && strcmp(holder.text, claimant_named(process).text) == 0 &&
                         kill((pid_t)process, 0) != 0 && errno == ESRCH;
    const bool is_old = difftime(time(NULL), facts.st_mtime) > store->longest_wait + 1;
    return is_dead || is_old ? CLAIM_ABANDONED : CLAIM_HELD;
}

bool store_claim(disk_store *store, store_key key)
{
    // Once writing has failed, nobody's claim is likely to lead to an entry.
    if (!store->folder[0] || store->write_failures > 0) {
        return false;
    }
    store_make_folder(store);
    const store_path path = store_path_of(store, key, CLAIM_SUFFIX);
    if (try_to_claim(path.text)) {
        return true;
    }
    const double start = clock_seconds();
    claim_state state = look_at_claim(store, path.text);
    while (state == CLAIM_HELD && clock_seconds() - start < store->longest_wait) {
        nanosleep(&(struct timespec){.tv_nsec = 20L * 1000 * 1000}, NULL);
        state = look_at_claim(store, path.text);
    }
    if (state == CLAIM_GONE) {
        return false;
    }
    unlink(path.text);
    return try_to_claim(path.text);
}

void store_unclaim(disk_store *store, store_key key)
{
    unlink(store_path_of(store, key, CLAIM_SUFFIX).text);
}

// The lock is a POSIX record lock. The kernel, or an NFS server, ends it with its process, and a
// forked child does not inherit it. But it does not keep out its own process, and closing any
// descriptor of the file ends it. So the locks of this process are listed, and looked at first.
#include "shard/storage/folder.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NOTE_START "instep: locked by "

// A job that was killed keeps its lock until the kernel has taken its memory apart.
static const double seconds_to_wait = 1;

struct folder_lock {
    int file;
    struct stat identity;
    pid_t process;
    bool is_enforced;
    folder_lock *next;
};

static pthread_mutex_t registry_guard = PTHREAD_MUTEX_INITIALIZER;
static folder_lock *registry;

static bool is_at(const folder_lock *held, const char *path)
{
    struct stat facts;
    return held->process == getpid() && lstat(path, &facts) == 0 &&
           facts.st_dev == held->identity.st_dev && facts.st_ino == held->identity.st_ino;
}

static bool try_lock(int file)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return TEMP_FAILURE_RETRY(fcntl(file, F_SETLK, &whole)) == 0;
}

static bool is_held_by_another(int number)
{
    return number == EACCES || number == EAGAIN;
}

// Whether the file is one that instep made. A kill or a crash can leave that empty, or as zeros.
static bool read_note(int file, char *holder, size_t capacity)
{
    char note[256] = "";
    const ssize_t bytes = TEMP_FAILURE_RETRY(pread(file, note, sizeof note - 1, 0));
    const bool is_note = strncmp(note, NOTE_START, strlen(NOTE_START)) == 0;
    const bool is_blank = bytes >= 0 && memcmp(note, note + 1, sizeof note - 1) == 0;
    note[strcspn(note, "\n")] = '\0';
    format_text(holder, capacity, "%s",
                is_note ? shown(note + strlen(NOTE_START)).text : "an unknown process");
    return is_note || is_blank;
}

// The note is only for messages, so a full disk does not keep a job from resuming.
static void write_note(int file)
{
    char host[_POSIX_HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    char note[128];
    FORMAT_TEXT(note, NOTE_START "process %d on %s\n", (int)getpid(), host);
    if (pwrite(file, note, strlen(note), 0) > 0 && ftruncate(file, (off_t)strlen(note)) == 0) {
        flush_to_disk(file); // For other hosts to see it.
    }
}

static instep_status lock_file(const char *folder, const char *path, folder_lock *made)
{
    if (fstat(made->file, &made->identity) != 0) {
        return FAIL_ON_FILE("examine", path);
    }
    made->is_enforced = try_lock(made->file);
    const int number = made->is_enforced ? 0 : errno;
    char holder[256];
    if (!S_ISREG(made->identity.st_mode) || !read_note(made->file, holder, sizeof holder)) {
        return FAIL(INSTEP_ERROR_FILE, "%s is not instep's lock file; move it away", path);
    }
    if (is_held_by_another(number)) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE,
                    "another job saves to %s: it is locked by %s. Give each job its own folder",
                    folder, holder);
    }
    if (number == ENOLCK || number == ENOSYS || number == ENOTSUP || number == EINVAL) {
        log_line(LOG_WARN, "the file system of %s has no locks, so a second job is not kept out",
                 folder);
    } else if (number != 0) {
        errno = number;
        return FAIL_ON_FILE("lock", path);
    }
    return INSTEP_OK;
}

// Under the guard. `may_end` says whether a refusal is worth another try.
static instep_status take_once(const char *folder, const char *path, folder_lock *made,
                               bool *may_end)
{
    *may_end = false;
    for (const folder_lock *held = registry; held; held = held->next) {
        if (is_at(held, path)) {
            return FAIL(INSTEP_ERROR_UNAVAILABLE,
                        "another optimizer saves to %s: it is locked by this process, %d. Give "
                        "each optimizer its own folder",
                        folder, (int)held->process);
        }
    }
    made->file = file_open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK);
    if (made->file < 0) {
        return errno == ELOOP
                   ? FAIL(INSTEP_ERROR_FILE, "%s is a link, not instep's lock file", path)
                   : FAIL_ON_FILE("write", path);
    }
    const instep_status status = lock_file(folder, path, made);
    if (status != INSTEP_OK) {
        *may_end = status == INSTEP_ERROR_UNAVAILABLE;
        close(made->file);
        return status;
    }
    made->process = getpid();
    made->next = registry;
    registry = made;
    return INSTEP_OK;
}

static instep_status take_patiently(const char *folder, const char *path, folder_lock *made)
{
    for (const double start = clock_seconds();;) {
        bool may_end = false;
        pthread_mutex_lock(&registry_guard);
        const instep_status status = take_once(folder, path, made, &may_end);
        pthread_mutex_unlock(&registry_guard);
        if (!may_end || clock_seconds() - start > seconds_to_wait) {
            return status;
        }
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    }
}

instep_status folder_lock_take(const char *folder, folder_lock **taken)
{
    *taken = NULL;
    path_text path;
    TRY(path_join(folder, LOCK_FILE, &path));
    if (path_is_checkpoint(folder)) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s is one checkpoint; to save or resume, give the folder that holds it",
                    folder);
    }
    TRY(folder_make(folder));
    folder_lock *made = NULL;
    TRY(NEW_ARRAY(made, 1));
    const instep_status status = take_patiently(folder, path.text, made);
    if (status != INSTEP_OK) {
        free(made);
        return status;
    }
    write_note(made->file);
    *taken = made;
    return INSTEP_OK;
}

bool folder_lock_covers(const folder_lock *held, const char *folder)
{
    // It is taken again, in case the program has ended it by reading the file, as a backup would.
    path_text path;
    return held && path_join(folder, LOCK_FILE, &path) == INSTEP_OK && is_at(held, path.text) &&
           (!held->is_enforced || try_lock(held->file));
}

void folder_lock_release(folder_lock *held)
{
    if (!held) {
        return;
    }
    pthread_mutex_lock(&registry_guard);
    folder_lock **link = &registry;
    while (*link != held) {
        link = &(*link)->next;
    }
    *link = held->next;
    // The file stays. Were it removed, two jobs could each lock a file of that name.
    close(held->file);
    pthread_mutex_unlock(&registry_guard);
    free(held);
}

// NOLINTNEXTLINE(clang-diagnostic-reserved-macro-identifier)
#undef _FORTIFY_SOURCE // It would define some of these functions itself.

#include "checkpoint/disk.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static const char *_Atomic watched;
static disk_fault fault;
static disk_report report;
static atomic_bool has_struck;
static atomic_bool is_released;

void disk_watch(const char *folder, disk_fault wanted)
{
    fault = wanted;
    report = (disk_report){0};
    has_struck = is_released = false;
    watched = folder;
}

const disk_report *disk_stop(void)
{
    watched = NULL;
    return &report;
}

const disk_event *disk_find(const disk_report *seen, unsigned call, const char *path_end)
{
    for (const disk_event *each = seen->events; each < seen->events + seen->event_count; each++) {
        const size_t length = strlen(each->path);
        if (each->call == call && length >= strlen(path_end) &&
            strcmp(each->path + length - strlen(path_end), path_end) == 0) {
            return each;
        }
    }
    return NULL;
}

static void await(const atomic_bool *flag)
{
    for (int naps = 0; !*flag; naps++) {
        if (naps == 60000) {
            fputs("the disk and the test have waited for each other for a minute\n", stderr);
            abort();
        }
        usleep(1000);
    }
}

void disk_await_strike(void)
{
    await(&has_struck);
}

void disk_release(void)
{
    is_released = true;
}

// ---- Around each call

typedef struct passage {
    unsigned call; // 0 if it is not watched.
    disk_event *event;
    int error;
    size_t bytes; // How many may move.
    bool is_fatal;
} passage;

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void strike(passage *through, int turn)
{
    has_struck = true;
    if (fault.effect == DISK_FAILS) {
        through->error = fault.error;
    } else if (fault.effect == DISK_KILLS && through->call == DISK_WRITE) {
        through->bytes /= 2;
        through->is_fatal = true;
    } else if (fault.effect == DISK_KILLS) {
        raise(SIGKILL);
    } else if (fault.effect == DISK_HOLDS_UP) {
        await(&is_released);
    } else if (fault.effect == DISK_DAWDLES) {
        usleep(50000);
    } else if (turn % 3 == 0) {
        through->error = EINTR;
    } else {
        through->bytes = through->bytes < 777 ? through->bytes : 777;
    }
}

static passage enter(unsigned call, const char *path, size_t bytes)
{
    passage through = {.bytes = bytes};
    const char *folder = watched;
    if (!folder || !call || strncmp(path, folder, strlen(folder)) != 0) {
        return through;
    }
    through.call = call;
    path += strlen(folder);
    pthread_mutex_lock(&guard);
    const bool matches = fault.calls & call && (!fault.path_part || strstr(path, fault.path_part));
    const int turn = matches ? report.matches++ - fault.spared : -1;
    const bool strikes = turn == 0 || (turn > 0 && fault.lasts);
    report.strikes += strikes;
    if (call != DISK_READ && report.event_count < DISK_MOST_EVENTS) {
        through.event = &report.events[report.event_count++];
        *through.event = (disk_event){call, .was_struck = strikes, .began = now()};
        memcpy(through.event->path, path, strnlen(path, sizeof through.event->path - 1));
    }
    pthread_mutex_unlock(&guard);
    if (strikes) {
        strike(&through, turn);
    }
    return through;
}

static passage enter_by_descriptor(unsigned call, int file, size_t bytes)
{
    char target[PATH_MAX] = "";
    char path[32];
    const bool is_named = watched && snprintf(path, sizeof path, "/proc/self/fd/%d", file) > 0 &&
                          readlink(path, target, sizeof target - 1) > 0;
    return enter(is_named ? call : 0, target, bytes);
}

static ssize_t leave(const passage *through, ssize_t result)
{
    const int error = through->error ? through->error : errno;
    if (through->is_fatal) {
        raise(SIGKILL);
    }
    if (through->event) {
        through->event->ended = now();
    }
    if (through->call == DISK_READ && result > 0) {
        pthread_mutex_lock(&guard);
        report.bytes_read += result;
        pthread_mutex_unlock(&guard);
    }
    errno = error;
    return result;
}

// The next definition is the sanitizer's, if there is one, so it still checks the buffers.
#define NEXT(function) (__extension__(__typeof__(&(function))) dlsym(RTLD_NEXT, #function))
#define PASS(through, function, ...)                                                               \
    leave(&(through), (through).error ? -1 : NEXT(function)(__VA_ARGS__))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

int open(const char *path, int flags, ...)
{
    const bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = 0;
    if (has_mode) {
        va_list arguments;
        va_start(arguments, flags);
        mode = va_arg(arguments, mode_t);
        va_end(arguments);
    }
    const passage through = enter(has_mode ? DISK_CREATE : 0, path, 0);
    return (int)PASS(through, open, path, flags, mode);
}

int mkdir(const char *path, mode_t mode)
{
    const passage through = enter(access(path, F_OK) == 0 ? 0 : DISK_CREATE, path, 0);
    return (int)PASS(through, mkdir, path, mode);
}

ssize_t write(int file, const void *data, size_t bytes)
{
    const passage through = enter_by_descriptor(DISK_WRITE, file, bytes);
    return PASS(through, write, file, data, through.bytes);
}

ssize_t pwrite(int file, const void *data, size_t bytes, off_t offset)
{
    const passage through = enter_by_descriptor(DISK_WRITE, file, bytes);
    return PASS(through, pwrite, file, data, through.bytes, offset);
}

ssize_t pread(int file, void *data, size_t bytes, off_t offset)
{
    const passage through = enter_by_descriptor(DISK_READ, file, bytes);
    return PASS(through, pread, file, data, through.bytes, offset);
}

int fsync(int file)
{
    const passage through = enter_by_descriptor(DISK_SYNC, file, 0);
    return (int)PASS(through, fsync, file);
}

int fdatasync(int file)
{
    const passage through = enter_by_descriptor(DISK_SYNC, file, 0);
    return (int)PASS(through, fdatasync, file);
}

int rename(const char *from, const char *to)
{
    const passage through = enter(DISK_RENAME, from, 0);
    return (int)PASS(through, rename, from, to);
}

int unlinkat(int folder, const char *name, int flags)
{
    const passage through = enter_by_descriptor(DISK_REMOVE, folder, 0);
    return (int)PASS(through, unlinkat, folder, name, flags);
}

int rmdir(const char *path)
{
    const passage through = enter(DISK_REMOVE, path, 0);
    return (int)PASS(through, rmdir, path);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#include "storage.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

call_watch watch;

// The linker's --wrap gives these names.
#define WRAP(type, name, ...)                                                                      \
    type real_##name(__VA_ARGS__) __asm__("__real_" #name);                                        \
    type wrapped_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                     \
    type wrapped_##name(__VA_ARGS__)

static void note(const char *call, const char *path)
{
    if (watch.dies_at > 0 && --watch.dies_at == 0) {
        _exit(DIED);
    }
    const char *slash = strrchr(path, '/');
    APPEND_TEXT(watch.trace, "%s %s; ", call, slash ? slash + 1 : path);
}

static int fail_with(int number)
{
    errno = number;
    return -1;
}

WRAP(int, mkdir, const char *path, mode_t mode)
{
    note("mkdir", path);
    return real_mkdir(path, mode);
}

WRAP(int, rename, const char *from, const char *to)
{
    note("rename to", to);
    return real_rename(from, to);
}

WRAP(int, rmdir, const char *path)
{
    note("rmdir", path);
    return real_rmdir(path);
}

WRAP(int, unlinkat, int folder, const char *name, int flags)
{
    note("unlink", name);
    return real_unlinkat(folder, name, flags);
}

WRAP(int, fsync, int file)
{
    char link[32];
    path_text path = {""};
    FORMAT_TEXT(link, "/proc/self/fd/%d", file);
    note("sync", readlink(link, path.text, sizeof path.text - 1) > 0 ? path.text : "?");
    return watch.sync_error ? fail_with(watch.sync_error) : real_fsync(file);
}

WRAP(int, fcntl, int file, int command, void *argument)
{
    const bool fails = command == F_SETLK && watch.lock_error;
    return fails ? fail_with(watch.lock_error) : real_fcntl(file, command, argument);
}

static bool is_interrupted(size_t *bytes)
{
    static int calls;
    *bytes = watch.stutters && *bytes > 3 ? 3 : *bytes;
    return watch.stutters && calls++ % 2 == 0;
}

WRAP(ssize_t, pread, int file, void *data, size_t bytes, off_t offset)
{
    return is_interrupted(&bytes) ? fail_with(EINTR) : real_pread(file, data, bytes, offset);
}

WRAP(ssize_t, write, int file, const void *data, size_t bytes)
{
    return is_interrupted(&bytes) ? fail_with(EINTR) : real_write(file, data, bytes);
}

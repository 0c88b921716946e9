#include "shard/storage/folder.h"

#include "base/arithmetic.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *plain_cause(int number)
{
    switch (number) {
    case ENOSPC:
        return "the disk is full: ";
    case EDQUOT:
        return "the quota is used up: ";
    case EROFS:
        return "the folder is read-only: ";
    default:
        return "";
    }
}

void set_file_message(const char *action, const char *path)
{
    const int number = errno;
    set_error_message("cannot %s %s: %s%s", action, path, plain_cause(number), strerror(number));
    errno = number;
}

int file_open(const char *path, int flags)
{
    // The user's umask decides who else may read it.
    return (int)TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC | O_NOCTTY, 0666));
}

static instep_status measure_plain(int file, const char *path, int64_t *bytes)
{
    struct stat facts;
    if (fstat(file, &facts) != 0 || fcntl(file, F_SETFL, 0) != 0) {
        return FAIL_ON_FILE("examine", path);
    }
    if (!S_ISREG(facts.st_mode)) {
        return FAIL(INSTEP_ERROR_FILE, "%s is %s", path,
                    S_ISDIR(facts.st_mode) ? "a folder, not a file" : "not a plain file");
    }
    *bytes = facts.st_size;
    return INSTEP_OK;
}

instep_status file_open_plain(const char *path, bool follows_links, int *file, int64_t *bytes)
{
    *file = file_open(path, O_RDONLY | O_NONBLOCK | (follows_links ? 0 : O_NOFOLLOW));
    if (*file < 0 && errno == ELOOP && !follows_links) {
        return FAIL(INSTEP_ERROR_FILE, "%s is a link, which a checkpoint's file may not be", path);
    }
    if (*file < 0) {
        return FAIL_ON_FILE("open", path);
    }
    const instep_status status = measure_plain(*file, path, bytes);
    if (status != INSTEP_OK) {
        close(*file);
        *file = -1;
    }
    return status;
}

instep_status file_create(const char *path, int *file)
{
    *file = file_open(path, O_WRONLY | O_CREAT | O_EXCL);
    return *file >= 0 ? INSTEP_OK : FAIL_ON_FILE("create", path);
}

instep_status file_read_at(int file, const char *path, int64_t offset, int64_t bytes, void *data)
{
    for (int64_t done = 0; done < bytes;) {
        const size_t asked = (size_t)smaller(bytes - done, GIB);
        const ssize_t got = pread(file, (char *)data + done, asked, offset + done);
        if (got == 0) {
            return FAIL(INSTEP_ERROR_FILE, "%s is cut short: it ends before byte %" PRId64, path,
                        offset + bytes);
        }
        if (got < 0 && errno != EINTR) {
            return FAIL_ON_FILE("read", path);
        }
        done += larger(got, 0);
    }
    return INSTEP_OK;
}

instep_status file_write(int file, const char *path, const void *data, int64_t bytes)
{
    for (int64_t done = 0; done < bytes;) {
        const size_t offered = (size_t)smaller(bytes - done, GIB);
        const ssize_t put = write(file, (const char *)data + done, offered);
        if (put == 0) {
            errno = ENOSPC;
        }
        if (put <= 0 && errno != EINTR) {
            return FAIL_ON_FILE("write", path);
        }
        done += larger(put, 0);
    }
    return INSTEP_OK;
}

instep_status file_sync_and_close(int file, const char *path)
{
    const instep_status status = flush_to_disk(file) == 0 ? INSTEP_OK : FAIL_ON_FILE("sync", path);
    // NFS may report a failed write only now. An interrupted close has closed the file.
    const bool is_closed = close(file) == 0 || errno == EINTR;
    return status != INSTEP_OK || is_closed ? status : FAIL_ON_FILE("close", path);
}

instep_status folder_sync(const char *folder)
{
    const int opened = file_open(folder, O_RDONLY | O_DIRECTORY);
    if (opened < 0) {
        return FAIL_ON_FILE("open", folder);
    }
    // Some file systems, such as SMB's, have no sync for folders and need none.
    const bool is_synced = flush_to_disk(opened) == 0 || errno == EINVAL || errno == ENOTSUP;
    const instep_status status = is_synced ? INSTEP_OK : FAIL_ON_FILE("sync", folder);
    close(opened);
    return status;
}

static instep_status make_one(const char *folder)
{
    // Looking comes first, as some file systems refuse to make what exists with another error.
    struct stat facts;
    if (stat(folder, &facts) == 0) {
        return S_ISDIR(facts.st_mode) ? INSTEP_OK
                                      : FAIL(INSTEP_ERROR_FILE, "%s is not a folder", folder);
    }
    if (mkdir(folder, 0777) != 0 && errno != EEXIST) {
        return FAIL_ON_FILE("make the folder", folder);
    }
    path_text parent;
    TRY(path_join(folder, "..", &parent));
    if (stat(folder, &facts) != 0) {
        return FAIL_ON_FILE("follow the link", folder);
    }
    // A parent that may be written but not read cannot be synced.
    return access(parent.text, R_OK) == 0 ? folder_sync(parent.text) : INSTEP_OK;
}

instep_status folder_make(const char *folder)
{
    path_text whole;
    TRY(path_make_absolute(folder, &whole));
    for (char *slash = strchr(whole.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        TRY(make_one(whole.text));
        *slash = '/';
    }
    return make_one(whole.text);
}

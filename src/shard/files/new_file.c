#include "shard/files/new_file.h"

#include "base/system.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define OPEN_FILES "/proc/self/fd"

static instep_status check_name(const new_file *file)
{
    const char *path = file->path.text;
    const char *name = strrchr(path, '/') + 1;
    const bool is_like_ours =
        strcmp(name, MANIFEST_FILE) == 0 || fnmatch("shard-*.safetensors", name, 0) == 0;
    if (strcmp(name, LOCK_FILE) == 0 || (is_like_ours && path_is_checkpoint(file->folder.text))) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s is a name that checkpoints use; choose another",
                    path);
    }
    struct stat facts;
    if (lstat(path, &facts) != 0) {
        return errno == ENOENT ? INSTEP_OK : FAIL_ON_FILE("create", path);
    }
    if (!S_ISREG(facts.st_mode)) {
        return FAIL(INSTEP_ERROR_FILE, "%s is %s", path,
                    S_ISDIR(facts.st_mode) ? "a folder; name a file in it"
                                           : "not a plain file, so it is not replaced");
    }
    return file->overwrites ? INSTEP_OK : FAIL(INSTEP_ERROR_FILE, "%s exists already", path);
}

// With no name at all, not even a kill leaves anything behind. Not every file system has that.
static int open_nameless(const char *folder)
{
#ifdef O_TMPFILE
    return access(OPEN_FILES, X_OK) == 0 ? file_open(folder, O_TMPFILE | O_WRONLY) : -1;
#else
    (void)folder;
    return -1;
#endif
}

instep_status new_file_begin(const char *path, bool overwrites, new_file *begun)
{
    *begun = (new_file){.overwrites = overwrites};
    TRY(path_make_absolute(path, &begun->path));
    if (path[strlen(path) - 1] == '/') {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s is a folder's name; name a file in it", path);
    }
    begun->folder = begun->path;
    char *slash = strrchr(begun->folder.text, '/');
    slash[slash == begun->folder.text] = '\0';
    TRY(check_name(begun));

    struct timespec now;
    char name[80];
    clock_gettime(CLOCK_REALTIME, &now);
    FORMAT_TEXT(name, "instep-export-%d-%ld.partial", (int)getpid(), now.tv_nsec);
    TRY(path_join(begun->folder.text, name, &begun->temporary));
    begun->descriptor = open_nameless(begun->folder.text);
    begun->has_name = begun->descriptor < 0;
    if (begun->has_name) {
        begun->descriptor = file_open(begun->temporary.text, O_WRONLY | O_CREAT | O_EXCL);
    }
    return begun->descriptor >= 0 ? INSTEP_OK : FAIL_ON_FILE("create", begun->path.text);
}

instep_status new_file_write_at(const new_file *file, int64_t offset, const void *data,
                                int64_t bytes)
{
    if (lseek(file->descriptor, offset, SEEK_SET) < 0) {
        return FAIL_ON_FILE("write", file->path.text);
    }
    return file_write(file->descriptor, file->path.text, data, bytes);
}

static instep_status give_temporary_name(new_file *file)
{
    char handle[64];
    FORMAT_TEXT(handle, OPEN_FILES "/%d", file->descriptor);
    // Synced first, so that the name is there only for a moment.
    if (flush_to_disk(file->descriptor) != 0 ||
        linkat(AT_FDCWD, handle, AT_FDCWD, file->temporary.text, AT_SYMLINK_FOLLOW) != 0) {
        return FAIL_ON_FILE("write", file->path.text);
    }
    file->has_name = true;
    return INSTEP_OK;
}

// Another file may have come meanwhile. Unlike renaming, linking does not replace that.
static instep_status give_name(new_file *file)
{
    if (file->overwrites || link(file->temporary.text, file->path.text) != 0) {
        TRY(check_name(file));
        if (rename(file->temporary.text, file->path.text) != 0) {
            return FAIL_ON_FILE("create", file->path.text);
        }
        file->has_name = false;
    }
    return INSTEP_OK;
}

instep_status new_file_end(new_file *file, instep_status status)
{
    if (status == INSTEP_OK && !file->has_name) {
        status = give_temporary_name(file);
    }
    if (status == INSTEP_OK) {
        status = file_sync_and_close(file->descriptor, file->path.text);
    } else {
        close(file->descriptor);
    }
    status = status == INSTEP_OK ? give_name(file) : status;
    if (file->has_name) {
        unlink(file->temporary.text);
    }
    return status == INSTEP_OK ? folder_sync(file->folder.text) : status;
}

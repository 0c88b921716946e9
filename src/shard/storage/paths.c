#include "shard/storage/folder.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

// For a checkpoint's name, and then a shard's.
enum { ROOM_WITHIN = 128, LONGEST_PATH = PATH_MAX - 1 - ROOM_WITHIN };

// Leaves out `.` and spare slashes. What `..` means depends on links, so it stays.
static instep_status append_parts(const char *path, char *text, size_t *length)
{
    for (const char *part = path + strspn(path, "/"); *part; part += strspn(part, "/")) {
        const size_t bytes = strcspn(part, "/");
        if (bytes > 1 || *part != '.') {
            if (*length + 1 + bytes > LONGEST_PATH) {
                return FAIL(INSTEP_ERROR_ARGUMENT,
                            "a path may have %d bytes from the root, and this has more: %.200s...",
                            LONGEST_PATH, path);
            }
            text[*length] = '/';
            memcpy(text + *length + 1, part, bytes);
            *length += 1 + bytes;
        }
        part += bytes;
    }
    return INSTEP_OK;
}

instep_status path_make_absolute(const char *path, path_text *absolute)
{
    if (!*path) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the path is empty");
    }
    path_text made = {"/"};
    size_t length = 0;
    if (*path != '/') {
        path_text current;
        if (!getcwd(current.text, sizeof current.text)) {
            return FAIL_ON_FILE("find the working folder, to look for", path);
        }
        TRY(append_parts(current.text, made.text, &length));
    }
    TRY(append_parts(path, made.text, &length));
    *absolute = made;
    return INSTEP_OK;
}

instep_status path_join(const char *folder, const char *name, path_text *joined)
{
    path_text made;
    const char *slash = strcmp(folder, "/") == 0 ? "" : "/";
    if (snprintf(made.text, sizeof made.text, "%s%s%s", folder, slash, name) >= PATH_MAX) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the path of %s is too long: %.200s...", name, folder);
    }
    *joined = made;
    return INSTEP_OK;
}

instep_status shard_path(const char *checkpoint, int32_t shard, path_text *path)
{
    char name[32];
    FORMAT_TEXT(name, SHARD_FILE, shard);
    return path_join(checkpoint, name, path);
}

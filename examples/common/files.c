#include "common/files.h"

#include "common/job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

data_file open_data(const char *path)
{
    const data_file file = {gzopen(path, "rb"), path};
    if (!file.stream) {
        job_fail(INSTEP_ERROR_FILE, "cannot open %s: %s", path, strerror(errno));
    }
    return file;
}

int64_t read_up_to(const data_file *file, void *target, int64_t bytes)
{
    const int64_t got = (int64_t)gzfread(target, 1, (size_t)bytes, file->stream);
    int error = Z_OK;
    gzerror(file->stream, &error);
    if (error == Z_BUF_ERROR) {
        job_fail(INSTEP_ERROR_FILE, "%s is truncated: its gzip stream ends early", file->path);
    }
    if (error == Z_DATA_ERROR) {
        job_fail(INSTEP_ERROR_FILE, "%s is corrupt: it fails gzip's checks", file->path);
    }
    if (error != Z_OK) {
        job_fail(INSTEP_ERROR_FILE, "cannot read %s: %s", file->path, strerror(errno));
    }
    return got;
}

uint8_t *read_whole(const char *path, int64_t *bytes)
{
    const data_file file = open_data(path);
    struct stat status;
    const int64_t stored = stat(path, &status) == 0 ? status.st_size : 0;
    uint8_t *data = NULL;
    *bytes = 0;
    for (int64_t room = stored + 4096; stored <= MAX_DATA_BYTES && *bytes <= MAX_DATA_BYTES;
         room += room / 2) {
        uint8_t *grown = realloc(data, (size_t)room);
        if (!grown) {
            job_fail(INSTEP_ERROR_MEMORY, "the host has no room for %s", path);
        }
        data = grown;
        *bytes += read_up_to(&file, data + *bytes, room - *bytes);
        if (*bytes < room) {
            gzclose(file.stream);
            return data;
        }
    }
    job_fail(INSTEP_ERROR_FILE, "%s is too large: it has more than %d GiB", path,
             (int)(MAX_DATA_BYTES >> 30));
}

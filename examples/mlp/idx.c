#include "mlp/idx.h"

#include "common/files.h"
#include "common/job.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { UNSIGNED_BYTES = 0x08 };

static void require_folder(const char *folder)
{
    struct stat status;
    if (stat(folder, &status) != 0) {
        job_fail(INSTEP_ERROR_FILE,
                 "cannot open the folder \"%s\": %s. Name the data's folder with --data; on "
                 "Debian and Ubuntu, the package dataset-fashion-mnist has it",
                 folder, strerror(errno));
    }
    if (!S_ISDIR(status.st_mode)) {
        job_fail(INSTEP_ERROR_FILE, "%s is a file; --data takes the folder that holds all four",
                 folder);
    }
}

// The files are published as stem-idx3-ubyte.gz, and some tools unpack them as stem.idx3-ubyte.
static char *find_file(const char *folder, const char *stem, int dims)
{
    require_folder(folder);
    char *path = allocate(PATH_MAX, 1);
    for (int form = 0; form < 4; form++) {
        snprintf(path, PATH_MAX, "%s/%s%cidx%d-ubyte%s", folder, stem, form / 2 ? '.' : '-', dims,
                 form % 2 ? ".gz" : "");
        // Some archives have a folder of the file's name beside it.
        struct stat status;
        if (stat(path, &status) == 0 ? !S_ISDIR(status.st_mode) : errno != ENOENT) {
            return path;
        }
    }
    job_fail(INSTEP_ERROR_FILE, "%s/%s-idx%d-ubyte is missing, with or without .gz", folder, stem,
             dims);
}

static uint32_t read_header_word(const data_file *file)
{
    uint8_t bytes[4];
    if (read_up_to(file, bytes, sizeof bytes) != sizeof bytes) {
        job_fail(INSTEP_ERROR_FILE, "%s is truncated: it ends within its header", file->path);
    }
    return (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

// Returns the size of the data.
static int64_t read_header(const data_file *file, int dims, int64_t *shape)
{
    const uint32_t magic = read_header_word(file);
    const uint32_t expected = UNSIGNED_BYTES << 8 | dims;
    if (magic != expected) {
        job_fail(INSTEP_ERROR_FILE,
                 "%s is not the IDX file that its name says: its magic number is 0x%08" PRIx32
                 ", not 0x%08" PRIx32,
                 file->path, magic, expected);
    }
    int64_t bytes = 1;
    for (int i = 0; i < dims; i++) {
        shape[i] = read_header_word(file);
        if (shape[i] == 0) {
            job_fail(INSTEP_ERROR_FILE, "%s is empty: its header has a size of 0", file->path);
        }
        if (shape[i] > MAX_DATA_BYTES / bytes) {
            job_fail(INSTEP_ERROR_FILE, "%s is too large: its header asks for more than %d GiB",
                     file->path, (int)(MAX_DATA_BYTES >> 30));
        }
        bytes *= shape[i];
    }
    return bytes;
}

idx_array idx_read(const char *folder, const char *stem, int dims)
{
    idx_array array = {.path = find_file(folder, stem, dims)};
    const data_file file = open_data(array.path);
    const int64_t bytes = read_header(&file, dims, array.shape);

    // Asking for one byte more makes zlib go on to the checksum, and shows any excess.
    array.data = allocate(bytes + 1, 1);
    const int64_t got = read_up_to(&file, array.data, bytes + 1);
    if (got < bytes) {
        job_fail(INSTEP_ERROR_FILE, "%s is truncated: it has %" PRId64 " of its %" PRId64 " bytes",
                 file.path, got, bytes);
    }
    if (got > bytes) {
        job_fail(INSTEP_ERROR_FILE,
                 "%s is corrupt: it has more than the %" PRId64 " bytes that its header gives",
                 file.path, bytes);
    }
    gzclose(file.stream);
    return array;
}

void idx_free(idx_array *array)
{
    free(array->path);
    free(array->data);
}

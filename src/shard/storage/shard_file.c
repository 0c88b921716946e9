#include "shard/storage/shard_file.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "shard/storage/checksums.h"
#include "shard/storage/shard_pieces.h"

#include <errno.h>
#include <fcntl.h>
#include <omp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// ---- Refusals

instep_status shard_file_refuse_stranger(const shard_file *file, const char *identity,
                                         const char *number)
{
    char ours[32];
    FORMAT_TEXT(ours, SHARD_IDENTITY, file->contents->identity);
    if (strcmp(identity, ours) != 0) {
        return FAIL(INSTEP_ERROR_FILE,
                    "%s is from another save: its identity is \"%s\", and the manifest's \"%s\"",
                    file->path.text, shown(identity).text, ours);
    }
    FORMAT_TEXT(ours, "%d", file->number);
    if (strcmp(number, ours) != 0) {
        return FAIL(INSTEP_ERROR_FILE, "%s has the wrong name: it is shard %s of its save",
                    file->path.text, shown(number).text);
    }
    return INSTEP_OK;
}

// A file that was mixed up has the wrong size or checksums, as a damaged one has. Its first bytes
// tell which it is. They are not verified, so they only choose the message.
static instep_status refuse_if_mixed_up(const shard_file *file)
{
    char start[128] = {0};
    char identity[17];
    char number[8];
    const bool has_label =
        pread(file->descriptor, start, sizeof start - 1, HEADER_LENGTH_BYTES) > 0 &&
        sscanf(start, "{\"" METADATA_KEY "\":{\"identity\":\"%16[0-9a-f]\",\"shard\":\"%7[0-9]",
               identity, number) == 2;
    return has_label ? shard_file_refuse_stranger(file, identity, number) : INSTEP_OK;
}

static instep_status check_size(const shard_file *file, int64_t bytes)
{
    const int64_t saved = file->contents->shards[file->number].bytes;
    if (bytes == saved) {
        return INSTEP_OK;
    }
    TRY(refuse_if_mixed_up(file));
    return FAIL(INSTEP_ERROR_FILE, "%s is %s: it has %" PRId64 " bytes, and %" PRId64 " were saved",
                file->path.text, bytes < saved ? "truncated" : "too long", bytes, saved);
}

// ---- Opening

instep_status shard_file_open(const char *checkpoint, const manifest *contents, int32_t number,
                              shard_file *opened)
{
    opened->contents = contents;
    opened->number = number;
    TRY(shard_path(checkpoint, number, &opened->path));
    const char *path = opened->path.text;
    int64_t bytes = 0;
    instep_status status = file_open_plain(path, false, &opened->descriptor, &bytes);
    if (status != INSTEP_OK) {
        struct stat facts;
        const bool is_missing = lstat(path, &facts) != 0 && errno == ENOENT;
        return is_missing ? FAIL(INSTEP_ERROR_FILE, "%s is missing", path) : status;
    }
    status = check_size(opened, bytes);
    if (status != INSTEP_OK) {
        shard_file_close(opened);
        return status;
    }
#ifdef POSIX_FADV_SEQUENTIAL
    // Threads take turns in the file, which would else keep the kernel's read-ahead short.
    posix_fadvise(opened->descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
#endif
    return INSTEP_OK;
}

void shard_file_close(shard_file *file)
{
    close(file->descriptor);
    file->descriptor = -1;
}

// ---- Chunks

chunk_list chunks_between(int64_t first, int64_t end)
{
    chunk_list chunks = {0};
    for (int64_t chunk = first; chunk < end && chunks.count < WINDOW_CHUNKS; chunk++) {
        chunks.numbers[chunks.count++] = chunk;
    }
    return chunks;
}

// Unless it `keeps` them, each slice takes the place of the last.
static instep_status read_slices(const shard_file *file, int64_t offset, int64_t bytes, bool keeps,
                                 char *data, uint64_t *checksum)
{
    XXH3_state_t *hash = XXH3_createState();
    if (!hash) {
        return FAIL_NO_MEMORY();
    }
    XXH3_64bits_reset(hash);
    instep_status status = INSTEP_OK;
    for (int64_t done = 0; status == INSTEP_OK && done < bytes; done += SLICE_BYTES) {
        const int64_t part = smaller(bytes - done, SLICE_BYTES);
        char *slice = keeps ? data + done : data;
        status = file_read_at(file->descriptor, file->path.text, offset + done, part, slice);
        XXH3_64bits_update(hash, slice, part);
    }
    *checksum = XXH3_64bits_digest(hash);
    XXH3_freeState(hash);
    return status;
}

static instep_status read_chunk(const shard_file *file, int64_t chunk, bool keeps, char *data)
{
    const saved_shard *saved = &file->contents->shards[file->number];
    const int64_t offset = chunk * file->contents->chunk_bytes;
    const int64_t bytes = smaller(file->contents->chunk_bytes, saved->bytes - offset);
    uint64_t checksum = 0;
    TRY(read_slices(file, offset, bytes, keeps, data, &checksum));
    if (checksum == saved->checksums[chunk]) {
        return INSTEP_OK;
    }
    TRY(refuse_if_mixed_up(file));
    return FAIL(INSTEP_ERROR_FILE,
                "%s is damaged: the checksum differs at bytes %" PRId64 " to %" PRId64,
                file->path.text, offset, offset + bytes - 1);
}

static instep_status read_chunks(const shard_file *file, const chunk_list *chunks, int threads,
                                 bool keeps, char *data)
{
    int first_failed = chunks->count;
    failure kept;
    kept.status = INSTEP_OK;
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (chunks->count > 1)
    for (int i = 0; i < chunks->count; i++) {
        const int64_t place =
            keeps ? i * file->contents->chunk_bytes : omp_get_thread_num() * (int64_t)SLICE_BYTES;
        const instep_status status = read_chunk(file, chunks->numbers[i], keeps, data + place);
        if (status != INSTEP_OK) {
#pragma omp critical(instep_failed_chunk)
            if (i < first_failed) {
                first_failed = i;
                failure_keep(&kept, status);
            }
        }
    }
    return failure_raise(&kept);
}

instep_status shard_file_read(const shard_file *file, const chunk_list *chunks, int threads,
                              char *data)
{
    return read_chunks(file, chunks, threads, true, data);
}

instep_status shard_file_check(const shard_file *file, const chunk_list *chunks, int threads,
                               char *scratch)
{
    return read_chunks(file, chunks, threads, false, scratch);
}

void shard_file_expect(const shard_file *file, int64_t chunk)
{
#ifdef POSIX_FADV_WILLNEED
    const int64_t bytes = file->contents->chunk_bytes;
    posix_fadvise(file->descriptor, chunk * bytes, bytes, POSIX_FADV_WILLNEED);
#else
    (void)file;
    (void)chunk;
#endif
}

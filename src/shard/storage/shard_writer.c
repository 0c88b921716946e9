#include "shard/storage/shard_writer.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/text.h"
#include "shard/storage/folder.h"
#include "shard/storage/shard_pieces.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_CHUNKS = 1 << 20, WRITEBACK_BYTES = 1 << 22 };

// ---- Layout

static instep_status draft_header(const manifest *contents, int32_t shard, shard_layout *layout,
                                  piece_key *key, header_draft *draft)
{
    char metadata[128];
    FORMAT_TEXT(metadata, SHARD_METADATA, contents->identity, shard);
    TRY(header_draft_begin(draft, metadata));
    for (int64_t i = 0; i < layout->piece_count; i++) {
        file_tensor described;
        TRY(piece_describe(contents, &layout->pieces[i], key, &described));
        TRY(header_draft_add(draft, &described));
    }
    return header_draft_end(draft);
}

instep_status shard_layout_make(const manifest *contents, int32_t shard, shard_layout *made)
{
    *made = (shard_layout){0};
    TRY(shard_list_pieces(contents, shard, &made->pieces, &made->piece_count));
    piece_key key = {0};
    header_draft draft = {0};
    const instep_status status = draft_header(contents, shard, made, &key, &draft);
    free(key.text);
    made->header = draft.text;
    made->header_bytes = made->bytes = draft.bytes;
    for (int64_t i = 0; i < made->piece_count; i++) {
        made->pieces[i].offset = made->bytes;
        made->bytes += made->pieces[i].bytes;
    }
    return status;
}

void shard_layout_free(shard_layout *layout)
{
    free(layout->header);
    free(layout->pieces);
    *layout = (shard_layout){0};
}

int64_t chunk_bytes_for(int64_t total_bytes)
{
    int64_t bytes = MIB;
    while (bytes < MOST_CHUNK_BYTES && total_bytes / bytes > MOST_CHUNKS) {
        bytes *= 2;
    }
    return bytes;
}

// ---- Writing

struct shard_writer {
    path_text path;
    int file;
    int64_t bytes;
    int64_t chunk_bytes;
    uint64_t *checksums;
    int64_t written;
    int64_t started; // The disk has been told to write so much.
};

instep_status shard_writer_open(const char *path, int64_t bytes, int64_t chunk_bytes,
                                uint64_t *checksums, shard_writer **opened)
{
    *opened = NULL;
    shard_writer *writer = NULL;
    TRY(NEW_ARRAY(writer, 1));
    COPY_TEXT(writer->path.text, path);
    writer->bytes = bytes;
    writer->chunk_bytes = chunk_bytes;
    writer->checksums = checksums;
    const instep_status status = file_create(path, &writer->file);
    if (status != INSTEP_OK) {
        free(writer);
        return status;
    }
    *opened = writer;
    return INSTEP_OK;
}

// It does not wait, so it takes no error away from the sync.
static void start_writeback(shard_writer *writer)
{
#ifdef SYNC_FILE_RANGE_WRITE
    sync_file_range(writer->file, writer->started, writer->written - writer->started,
                    SYNC_FILE_RANGE_WRITE);
#endif
    writer->started = writer->written;
}

instep_status shard_writer_append(shard_writer *writer, const char *data, int64_t bytes)
{
    const int64_t end = writer->written + bytes;
    if (end > writer->bytes || (end < writer->bytes && end % writer->chunk_bytes != 0)) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "no chunk of %s ends at byte %" PRId64,
                    writer->path.text, end);
    }
    while (writer->written < end) {
        // Hashing brings the chunk into the cache for the write.
        const int64_t part = smaller(writer->chunk_bytes, end - writer->written);
        writer->checksums[writer->written / writer->chunk_bytes] = chunk_checksum(data, part);
        TRY(file_write(writer->file, writer->path.text, data, part));
        data += part;
        writer->written += part;
        if (writer->written - writer->started >= WRITEBACK_BYTES) {
            start_writeback(writer);
        }
    }
    return INSTEP_OK;
}

instep_status shard_writer_close(shard_writer *writer, instep_status status)
{
    if (!writer) {
        return status;
    }
    if (status == INSTEP_OK && writer->written != writer->bytes) {
        status = FAIL(INSTEP_ERROR_ORDER, "%s was given %" PRId64 " of its %" PRId64 " bytes",
                      writer->path.text, writer->written, writer->bytes);
    }
    if (status == INSTEP_OK) {
        status = file_sync_and_close(writer->file, writer->path.text);
    } else {
        close(writer->file);
    }
    free(writer);
    return status;
}

#include "shard/storage/shard_reader.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/text.h"
#include "shard/storage/shard_extents.h"
#include "shard/storage/shard_pieces.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_OPEN = 64,
    MOST_HEADER_BYTES = 1 << 24, // Of text. Headers are kept until they have so much.
    WINDOW_BYTES = 1 << 24,
};

// In these two, `last_use` is 0 while the place is free.

typedef struct open_shard {
    int64_t last_use;
    shard_file file;
    file_header header; // Empty until a piece is looked for.
} open_shard;

typedef struct kept_chunk {
    int64_t last_use;
    int32_t shard;
    int64_t number;
    char *data;
} kept_chunk;

struct shard_reader {
    path_text checkpoint;
    const manifest *contents;
    int threads;
    int window_chunks;
    int64_t uses;
    open_shard shards[MOST_OPEN];
    kept_chunk chunks[WINDOW_CHUNKS]; // Those that were needed in part.
    piece_key key;
    extent_list extents;
};

instep_status shard_reader_open(const char *checkpoint, const manifest *contents, int threads,
                                shard_reader **opened)
{
    TRY(NEW_ARRAY(*opened, 1));
    shard_reader *reader = *opened;
    COPY_TEXT(reader->checkpoint.text, checkpoint);
    reader->contents = contents;
    // Masters come from two arrays at a time.
    // With few threads, a small window is still in the cache when it is used.
    const int64_t window_bytes = smaller(WINDOW_BYTES, 2 * MIB * threads);
    reader->window_chunks =
        (int)larger(2, smaller(window_bytes / contents->chunk_bytes, WINDOW_CHUNKS));
    reader->threads = (int)larger(1, smaller(threads, reader->window_chunks));
    return INSTEP_OK;
}

static void close_shard(open_shard *closed)
{
    if (closed->last_use > 0) {
        shard_file_close(&closed->file);
        file_header_free(&closed->header);
        closed->last_use = 0;
    }
}

void shard_reader_close(shard_reader *reader)
{
    if (!reader) {
        return;
    }
    for (int i = 0; i < MOST_OPEN; i++) {
        close_shard(&reader->shards[i]);
    }
    for (int i = 0; i < WINDOW_CHUNKS; i++) {
        free(reader->chunks[i].data);
    }
    free(reader->key.text);
    free(reader->extents.items);
    free(reader);
}

const manifest *shard_reader_contents(const shard_reader *reader)
{
    return reader->contents;
}

int shard_reader_threads(const shard_reader *reader)
{
    return reader->threads;
}

int shard_reader_window_chunks(const shard_reader *reader)
{
    return reader->window_chunks;
}

// ---- Files

static instep_status use_shard(shard_reader *reader, int32_t shard, open_shard **used)
{
    open_shard *place = reader->shards;
    for (open_shard *each = reader->shards; each < reader->shards + MOST_OPEN; each++) {
        if (each->last_use > 0 && each->file.number == shard) {
            each->last_use = ++reader->uses;
            *used = each;
            return INSTEP_OK;
        }
        place = each->last_use < place->last_use ? each : place;
    }
    close_shard(place);
    TRY(shard_file_open(reader->checkpoint.text, reader->contents, shard, &place->file));
    place->last_use = ++reader->uses;
    *used = place;
    return INSTEP_OK;
}

instep_status shard_reader_file(shard_reader *reader, int32_t shard, const shard_file **file)
{
    open_shard *used = NULL;
    TRY(use_shard(reader, shard, &used));
    *file = &used->file;
    return INSTEP_OK;
}

// ---- Bytes

static instep_status use_chunk(shard_reader *reader, const shard_file *file, int64_t number,
                               const char **data)
{
    kept_chunk *place = reader->chunks;
    for (kept_chunk *each = place; each < reader->chunks + reader->window_chunks; each++) {
        if (each->last_use > 0 && each->shard == file->number && each->number == number) {
            each->last_use = ++reader->uses;
            *data = each->data;
            return INSTEP_OK;
        }
        place = each->last_use < place->last_use ? each : place;
    }
    TRY(place->data ? INSTEP_OK : NEW_ARRAY(place->data, reader->contents->chunk_bytes));
    place->last_use = 0;
    const chunk_list one = chunks_between(number, number + 1);
    TRY(shard_file_read(file, &one, 1, place->data));
    *place = (kept_chunk){++reader->uses, file->number, number, place->data};
    *data = place->data;
    return INSTEP_OK;
}

// Whole chunks go straight to the caller.
static instep_status read_bytes(shard_reader *reader, const shard_file *file, int64_t offset,
                                int64_t bytes, char *data)
{
    const int64_t chunk_bytes = reader->contents->chunk_bytes;
    const int64_t end = offset + bytes;
    while (offset < end) {
        const int64_t within = offset % chunk_bytes;
        int64_t part = smaller(chunk_bytes - within, end - offset);
        if (part == chunk_bytes) {
            const chunk_list whole = chunks_between(offset / chunk_bytes, end / chunk_bytes);
            TRY(shard_file_read(file, &whole, reader->threads, data));
            part = whole.count * chunk_bytes;
        } else {
            const char *chunk = NULL;
            TRY(use_chunk(reader, file, offset / chunk_bytes, &chunk));
            memcpy(data, chunk + within, part);
        }
        offset += part;
        data += part;
    }
    return INSTEP_OK;
}

// ---- Headers

typedef struct verified_source {
    shard_reader *reader;
    const shard_file *file;
} verified_source;

static instep_status fetch_verified(void *source, int64_t offset, int64_t bytes, void *data)
{
    const verified_source *from = source;
    return read_bytes(from->reader, from->file, offset, bytes, data);
}

static const char *label_of(const file_header *header, const char *key)
{
    const char *text = json_string_value(json_object_get(header->metadata, key));
    return text ? text : "";
}

static instep_status read_header(shard_reader *reader, const shard_file *file, file_header *header)
{
    const int64_t bytes = reader->contents->shards[file->number].bytes;
    verified_source source = {reader, file};
    TRY(file_header_fetch(fetch_verified, &source, file->path.text, bytes, header));
    TRY(shard_file_refuse_stranger(file, label_of(header, "identity"), label_of(header, "shard")));
    return file_header_check_data(header, file->path.text, bytes);
}

static void forget_old_headers(shard_reader *reader)
{
    for (;;) {
        open_shard *oldest = NULL;
        int64_t bytes = 0;
        for (open_shard *each = reader->shards; each < reader->shards + MOST_OPEN; each++) {
            if (each->header.bytes > 0 && (!oldest || each->last_use < oldest->last_use)) {
                oldest = each;
            }
            bytes += each->header.bytes;
        }
        // One stays however large it is, as masters may come from two shards in turn.
        if (!oldest || bytes - oldest->header.bytes < MOST_HEADER_BYTES) {
            return;
        }
        file_header_free(&oldest->header);
    }
}

static instep_status use_header(shard_reader *reader, int32_t shard, open_shard **used)
{
    TRY(use_shard(reader, shard, used));
    if ((*used)->header.bytes > 0) {
        return INSTEP_OK;
    }
    forget_old_headers(reader);
    const instep_status status = read_header(reader, &(*used)->file, &(*used)->header);
    if (status != INSTEP_OK) {
        file_header_free(&(*used)->header);
    }
    return status;
}

instep_status shard_reader_check_shard(shard_reader *reader, int32_t shard)
{
    open_shard *used = NULL;
    return use_header(reader, shard, &used);
}

instep_status shard_reader_locate(shard_reader *reader, extent *located)
{
    open_shard *used = NULL;
    file_tensor wanted;
    TRY(use_header(reader, located->shard, &used));
    TRY(piece_describe(reader->contents, &located->piece, &reader->key, &wanted));
    const file_tensor *found = file_header_find(&used->header, wanted.name);
    if (!found || strcmp(found->type, wanted.type) != 0 || found->bytes != wanted.bytes) {
        return FAIL(INSTEP_ERROR_FILE,
                    "%s does not fit the manifest: it has no \"%s\" with %" PRId64 " bytes of %s",
                    used->file.path.text, shown(wanted.name).text, wanted.bytes, wanted.type);
    }
    if (found->offset % (wanted.bytes / wanted.shape[0]) != 0) {
        return FAIL(INSTEP_ERROR_FILE, "in %s, \"%s\" is not aligned for its type",
                    used->file.path.text, shown(wanted.name).text);
    }
    located->offset += found->offset;
    return INSTEP_OK;
}

// ---- Ranges

instep_status shard_reader_read(shard_reader *reader, array_range range, void *data)
{
    reader->extents.count = 0;
    TRY(extents_add(reader->contents, range, 0, &reader->extents));
    for (int64_t i = 0; i < reader->extents.count; i++) {
        extent *part = &reader->extents.items[i];
        const shard_file *file = NULL;
        TRY(shard_reader_locate(reader, part));
        TRY(shard_reader_file(reader, part->shard, &file));
        TRY(read_bytes(reader, file, part->offset, part->bytes,
                       (char *)data + part->offset_in_range));
    }
    return INSTEP_OK;
}

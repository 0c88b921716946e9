// The input is a manifest and, after a null, a header for shard 0 in place of the right one. They
// are made into a checkpoint whose sizes and checksums match, which is then read in every way.
#include "fuzz.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/text.h"
#include "shard/storage/folder.h"
#include "shard/storage/shard_pieces.h"
#include "shard/storage/shard_reader.h"

#include <instep/files.h>

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_SHARDS = 8, MOST_BYTES = 1 << 16 }; // For speed.

// In the working folder, which scripts/fuzz makes.
#define CHECKPOINT "checkpoint"
#define EXPORTED "exported.safetensors"

typedef struct mutant_header {
    const uint8_t *text; // May be null.
    int64_t bytes;
} mutant_header;

// ---- Making it

static void put_file(const char *path, const void *data, int64_t bytes)
{
    const int file = file_open(path, O_WRONLY | O_CREAT | O_TRUNC);
    REQUIRE(file >= 0 && file_write(file, path, data, bytes) == INSTEP_OK);
    close(file);
}

static void put_shard(manifest *contents, int32_t number, mutant_header mutant)
{
    shard_layout layout;
    REQUIRE(shard_layout_make(contents, number, &layout) == INSTEP_OK);
    const int64_t start =
        mutant.text ? HEADER_LENGTH_BYTES + round_up(mutant.bytes, 8) : layout.header_bytes;
    saved_shard *shard = &contents->shards[number];
    shard->bytes = start + layout.bytes - layout.header_bytes;
    uint8_t *data = NULL;
    REQUIRE(NEW_ARRAY(data, shard->bytes) == INSTEP_OK);
    memset(data, ' ', (size_t)start);
    memset(data + start, 0x3c + number, (size_t)(shard->bytes - start));
    if (mutant.text) {
        put_header_length((uint64_t)start - HEADER_LENGTH_BYTES, data);
        memcpy(data + HEADER_LENGTH_BYTES, mutant.text, (size_t)mutant.bytes);
    } else {
        memcpy(data, layout.header, (size_t)start);
    }
    const int64_t chunk = contents->chunk_bytes;
    REQUIRE(PILE_ARRAY(&contents->memory, shard->checksums, shard->bytes / chunk + 1) == INSTEP_OK);
    for (int64_t at = 0; at < shard->bytes; at += chunk) {
        shard->checksums[at / chunk] = chunk_checksum(data + at, smaller(chunk, shard->bytes - at));
    }
    path_text path;
    REQUIRE(shard_path(CHECKPOINT, number, &path) == INSTEP_OK);
    put_file(path.text, data, shard->bytes);
    free(data);
    shard_layout_free(&layout);
}

static void put_checkpoint(manifest *contents, mutant_header mutant)
{
    REQUIRE(folder_make(CHECKPOINT) == INSTEP_OK);
    for (int32_t i = 0; i < contents->shard_count; i++) {
        put_shard(contents, i, i == 0 ? mutant : (mutant_header){0});
    }
    char *text = NULL;
    int64_t bytes = 0;
    REQUIRE(manifest_to_text(contents, &text, &bytes) == INSTEP_OK);
    put_file(CHECKPOINT "/" MANIFEST_FILE, text, bytes);
    free(text);
}

static bool is_small(const manifest *contents)
{
    bool fits = contents->shard_count <= MOST_SHARDS && contents->chunk_bytes <= MOST_BYTES;
    for (int32_t i = 0; i < contents->shard_count; i++) {
        fits = fits && contents->shards[i].bytes <= MOST_BYTES;
    }
    return fits;
}

// ---- Reading it

static bool sweeps(sweep *going, const char *expected, int64_t bytes)
{
    char *window = NULL;
    REQUIRE(NEW_ARRAY(window, sweep_window_bytes(going)) == INSTEP_OK);
    const delivery *parts = NULL;
    int64_t count = 0;
    bool is_good = true;
    while ((is_good = is_accepted(sweep_next(going, window, &parts, &count))) && count > 0) {
        for (const delivery *part = parts; part < parts + count; part++) {
            REQUIRE(memcmp(part->data, expected + part->offset, (size_t)part->bytes) == 0);
            bytes -= part->bytes;
        }
    }
    free(window);
    REQUIRE(!is_good || bytes == 0);
    return is_good;
}

// A plain read and a sweep must agree.
static bool reads_range(shard_reader *reader, array_range range, int64_t bytes)
{
    char *data = NULL;
    sweep *going = NULL;
    REQUIRE(NEW_ARRAY(data, bytes) == INSTEP_OK);
    const bool is_read = is_accepted(shard_reader_read(reader, range, data));
    const bool is_swept =
        is_accepted(sweep_open(reader, &range, 1, &going)) && sweeps(going, data, bytes);
    REQUIRE(is_read == is_swept);
    sweep_close(going);
    free(data);
    return is_read;
}

static bool reads_all(const manifest *contents)
{
    shard_reader *reader = NULL;
    REQUIRE(shard_reader_open(CHECKPOINT, contents, 1, &reader) == INSTEP_OK);
    const array_range blob = {.parameter = -1, .elements = contents->blob_bytes};
    bool is_good = reads_range(reader, blob, blob.elements);
    for (int32_t i = 0; i < contents->parameter_count; i++) {
        for (int32_t j = 0; j < contents->parameters[i].array_count; j++) {
            const saved_array *array = &contents->parameters[i].arrays[j];
            const array_range whole = {i, j, 0, array->elements};
            is_good &= reads_range(reader, whole, saved_bytes(array->format, array->elements));
        }
    }
    shard_reader_close(reader);
    return is_good;
}

// ---- What `instep checkpoint` does

static void check_exported(const instep_export_result *result)
{
    int file = -1;
    int64_t bytes = 0;
    file_header header;
    REQUIRE(file_open_plain(EXPORTED, false, &file, &bytes) == INSTEP_OK);
    REQUIRE(file_header_read(file, EXPORTED, bytes, &header) == INSTEP_OK);
    REQUIRE(header.count == result->tensors && bytes == result->bytes);
    file_header_free(&header);
    close(file);
}

static bool passes_the_command(instep_dtype dtype)
{
    instep_checkpoint *opened = NULL;
    const char *text = NULL;
    REQUIRE(instep_checkpoint_open(CHECKPOINT, &opened) == INSTEP_OK);
    REQUIRE(instep_checkpoint_describe(opened, &text) == INSTEP_OK);
    json_t *described = json_loads(text, 0, NULL);
    REQUIRE(json_is_object(described));
    json_decref(described);

    const bool is_verified = is_accepted(instep_checkpoint_verify(opened));
    const instep_export_options options = {
        .size = sizeof options, .dtype = dtype, .overwrites = 1, .threads = 1};
    instep_export_result result = {.size = sizeof result};
    const instep_status status = instep_checkpoint_export(opened, EXPORTED, &options, &result);
    if (is_accepted(status)) {
        check_exported(&result);
    }
    REQUIRE(!is_verified || status != INSTEP_ERROR_FILE);
    instep_checkpoint_close(opened);
    return is_verified;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *null = memchr(data, '\0', size);
    const mutant_header mutant = {null ? null + 1 : NULL, null ? data + size - null - 1 : 0};
    manifest contents;
    if (manifest_from_mutant(data, null ? (size_t)(null - data) : size, &contents) &&
        is_small(&contents)) {
        put_checkpoint(&contents, mutant);
        const instep_dtype types[] = {INSTEP_DTYPE_DEFAULT, INSTEP_FP64, INSTEP_FP16};
        const bool is_verified = passes_the_command(types[size % COUNT_OF(types)]);
        REQUIRE(is_verified || mutant.text);
        REQUIRE(reads_all(&contents) || !is_verified);
    }
    manifest_free(&contents);
    return 0;
}

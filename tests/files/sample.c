#include "sample.h"

#include "support/checks.h"

#include <stdlib.h>
#include <string.h>

static char byte_of(int32_t parameter, int32_t array, int64_t offset)
{
    uint64_t state = (uint64_t)(parameter + 1) << 48 | (uint64_t)array << 40 | (uint64_t)offset;
    return (char)random_bits(&state);
}

int64_t range_bytes(const sample *written, array_range range)
{
    const saved_parameter *parameters = written->contents.parameters;
    return range.parameter == BLOB
               ? range.elements
               : saved_bytes(parameters[range.parameter].arrays[range.array].format,
                             range.elements);
}

static int64_t bytes_before(const sample *written, array_range range)
{
    range.elements = range.begin;
    return range_bytes(written, range);
}

array_range whole_array(const sample *written, int32_t parameter, int32_t array)
{
    const saved_parameter *parameters = written->contents.parameters;
    return (array_range){parameter, array, 0,
                         parameter == BLOB ? BLOB_BYTES
                                           : parameters[parameter].arrays[array].elements};
}

void assert_holds(const sample *written, array_range range, int64_t offset, int64_t bytes,
                  const char *data)
{
    const int64_t first = bytes_before(written, range) + offset;
    for (int64_t i = 0; i < bytes; i++) {
        if (data[i] != byte_of(range.parameter, range.array, first + i)) {
            fail_msg("byte %ld of array %d of parameter %d is wrong", (long)(first + i),
                     range.array, range.parameter);
        }
    }
}

static void add_array(manifest *contents, int32_t parameter, const char *name, int format,
                      const piece_run *runs, int32_t count)
{
    saved_parameter *owner = &contents->parameters[parameter];
    saved_array *added = &owner->arrays[owner->array_count++];
    *added = (saved_array){name, format, .run_count = count};
    assert_ok(PILE_ARRAY(&contents->memory, added->runs, count));
    for (int32_t i = 0; i < count; i++) {
        added->runs[i] = runs[i];
        added->elements += runs[i].shards * runs[i].elements;
    }
}

static void describe(manifest *contents, int64_t blocks)
{
    static const char *names[] = {"fc1.weight", "\"quoted\"/\\\n[0:1] 重み", "empty", "blob"};
    assert_ok(PILE_ARRAY(&contents->memory, contents->parameters, PARAMETERS));
    for (int i = 0; i < PARAMETERS; i++) {
        contents->parameters[i] = (saved_parameter){.names = &names[i], .name_count = 1};
        assert_ok(PILE_ARRAY(&contents->memory, contents->parameters[i].arrays, 4));
    }
    const int32_t last = contents->shard_count - 1;
    const piece_run spread[] = {
        {0, 1, BLOCK_ELEMENTS}, {1, last - 1, blocks * BLOCK_ELEMENTS}, {last, 1, 37}};
    add_array(contents, MATRIX, WEIGHTS_ARRAY, BF16, spread, 3);
    add_array(contents, MATRIX, REMAINDER_ARRAY, REMAINDER_16, spread, 3);
    add_array(contents, MATRIX, "exp_avg", FP32, spread, 3);
    add_array(contents, MATRIX, "exp_avg_sq", UNSIGNED_BYTES, spread, 3);
    add_array(contents, WIDE, WEIGHTS_ARRAY, FP64, &(piece_run){last, 1, 3}, 1);
    add_array(contents, EMPTY, WEIGHTS_ARRAY, FP32, NULL, 0);
    add_array(contents, SHORT, WEIGHTS_ARRAY, FP16, &(piece_run){last, 1, 1}, 1);
}

static void write_shard(sample *made, int32_t number)
{
    shard_layout *layout = &made->layouts[number];
    assert_ok(shard_layout_make(&made->contents, number, layout));
    char *image = host_array(layout->bytes, 1);
    memcpy(image, layout->header, layout->header_bytes);
    for (const shard_piece *at = layout->pieces; at < layout->pieces + layout->piece_count; at++) {
        const int64_t first =
            bytes_before(made, (array_range){at->parameter, at->array, at->begin, 0});
        for (int64_t i = 0; i < at->bytes; i++) {
            image[at->offset + i] = byte_of(at->parameter, at->array, first + i);
        }
    }
    saved_shard *saved = &made->contents.shards[number];
    saved->bytes = layout->bytes;
    assert_ok(PILE_ARRAY(&made->contents.memory, saved->checksums, divide_up(saved->bytes, CHUNK)));
    path_text path;
    shard_writer *writer = NULL;
    const int64_t first = smaller(CHUNK, saved->bytes);
    assert_ok(shard_path(".", number, &path));
    assert_ok(shard_writer_open(path.text, saved->bytes, CHUNK, saved->checksums, &writer));
    assert_ok(shard_writer_append(writer, image, first));
    assert_ok(shard_writer_append(writer, image + first, saved->bytes - first));
    assert_ok(shard_writer_close(writer, INSTEP_OK));
    free(image);
}

void sample_write(sample *made, uint64_t identity, int32_t shards, int64_t blocks)
{
    *made = (sample){.contents = {.identity = identity,
                                  .parameter_count = PARAMETERS,
                                  .blob_bytes = BLOB_BYTES,
                                  .chunk_bytes = CHUNK,
                                  .shard_count = shards}};
    describe(&made->contents, blocks);
    assert_ok(PILE_ARRAY(&made->contents.memory, made->contents.shards, shards));
    assert_ok(PILE_ARRAY(&made->contents.memory, made->layouts, shards));
    for (int32_t i = 0; i < shards; i++) {
        write_shard(made, i);
    }
    sample_reopen(made);
}

void sample_reopen(sample *written)
{
    shard_reader_close(written->reader);
    assert_ok(shard_reader_open(".", &written->contents, 2, &written->reader));
}

void sample_free(sample *written)
{
    shard_reader_close(written->reader);
    for (int32_t i = 0; i < written->contents.shard_count; i++) {
        shard_layout_free(&written->layouts[i]);
    }
    manifest_free(&written->contents);
}

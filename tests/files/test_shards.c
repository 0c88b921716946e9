// The writer, the reader and sweeps.
#include "sample.h"

#include "shard/storage/masters.h"
#include "support/checks.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define FIRST "./shard-00000.safetensors"
#define SECOND "./shard-00001.safetensors"
#define THIRD "./shard-00002.safetensors"

enum { EXP_AVG = 2, MOST_RANGES = 12 };

static void assert_reads(const sample *written, array_range range)
{
    char *data = host_array(range_bytes(written, range), 1);
    assert_ok(shard_reader_read(written->reader, range, data));
    assert_holds(written, range, 0, range_bytes(written, range), data);
    free(data);
}

// Each range's bytes come once, and are right.
static void assert_delivers(const sample *written, sweep *going, const array_range *ranges,
                            int count)
{
    char *window = host_array(sweep_window_bytes(going), 1);
    int64_t delivered[MOST_RANGES] = {0};
    const delivery *parts = NULL;
    int64_t part_count = 0;
    do {
        assert_ok(sweep_next(going, window, &parts, &part_count));
        for (int64_t i = 0; i < part_count; i++) {
            const delivery *part = &parts[i];
            assert_int_equal(part->offset, delivered[part->range]);
            assert_true(part->data + part->bytes <= window + sweep_window_bytes(going));
            assert_holds(written, ranges[part->range], part->offset, part->bytes, part->data);
            delivered[part->range] += part->bytes;
        }
    } while (part_count > 0);
    for (int i = 0; i < count; i++) {
        assert_int_equal(delivered[i], range_bytes(written, ranges[i]));
    }
    free(window);
}

static void assert_sweeps(const sample *written, const array_range *ranges, int count)
{
    sweep *going = NULL;
    assert_ok(sweep_open(written->reader, ranges, count, &going));
    assert_ok(sweep_verify(going));
    sweep_rewind(going);
    assert_delivers(written, going, ranges, count);
    sweep_close(going);
}

static void flip(const char *path, int64_t offset, int bit)
{
    const int file = open(path, O_RDWR);
    char byte = 0;
    assert_int_equal(pread(file, &byte, 1, offset), 1);
    byte = (char)(byte ^ 1 << bit);
    assert_int_equal(pwrite(file, &byte, 1, offset), 1);
    close(file);
}

// ---- Writing

static void a_header_is_as_the_format_says(void **state)
{
    (void)state;
    sample written;
    sample_write(&written, 0xabc, 3, 1);
    const char *const expected[] = {
        "{\"__metadata__\":{\"identity\":\"0000000000000abc\",\"shard\":\"2\"},",
        "\"\\\"quoted\\\"/\\\\\\n[0:1] 重み/weights[0:3]\":{\"dtype\":\"F64\",\"shape\":[3],",
        "\"data_offsets\":[0,24]},\"fc1.weight/exp_avg[2048:2085]\":{\"dtype\":\"F32\",",
        "\"shape\":[37],\"data_offsets\":[24,172]},\"fc1.weight/weights[2048:2085]\":",
        "{\"dtype\":\"BF16\",\"shape\":[37],\"data_offsets\":[172,246]},\"blob/weights[0:1]\":",
        "{\"dtype\":\"F16\",\"shape\":[1],\"data_offsets\":[246,248]},",
        "\"fc1.weight/master.remainder[2048:2085]\":{\"dtype\":\"I16\",\"shape\":[37],",
        "\"data_offsets\":[248,322]},\"fc1.weight/exp_avg_sq[2048:2085]\":{\"dtype\":\"U8\",",
        "\"shape\":[40],\"data_offsets\":[322,362]}}",
    };
    const shard_layout *layout = &written.layouts[2];
    const char *at = layout->header + 8;
    for (int i = 0; i < COUNT_OF(expected); at += strlen(expected[i++])) {
        assert_memory_equal(at, expected[i], strlen(expected[i]));
    }
    assert_int_equal(layout->header_bytes, round_up(at - layout->header, 8));
    assert_int_equal(layout->bytes, layout->header_bytes + 362);
    sample_free(&written);
}

static void chunks_grow_only_past_a_tebibyte(void **state)
{
    (void)state;
    assert_int_equal(chunk_bytes_for(0), MIB);
    assert_int_equal(chunk_bytes_for(1024 * GIB), MIB);
    assert_int_equal(chunk_bytes_for(5000 * GIB), 8 * MIB);
    assert_int_equal(chunk_bytes_for(INT64_MAX), MOST_CHUNK_BYTES);
}

static void a_writer_takes_only_whole_chunks_and_whole_files(void **state)
{
    (void)state;
    static const char data[2 * CHUNK];
    uint64_t checksums[2];
    shard_writer *writer = NULL;
    shard_writer *second = NULL;
    assert_ok(shard_writer_open("a", CHUNK + 1, CHUNK, checksums, &writer));
    assert_fails(shard_writer_open("a", 1, CHUNK, checksums, &second), INSTEP_ERROR_FILE, "exists");
    assert_refused(shard_writer_append(writer, data, 5), "byte 5");
    assert_refused(shard_writer_append(writer, data, sizeof data), "byte 8192");
    assert_ok(shard_writer_append(writer, data, CHUNK));
    assert_fails(shard_writer_close(writer, INSTEP_OK), INSTEP_ERROR_ORDER, "4096 of its 4097");
}

// ---- Reading

static array_range draw_range(const sample *written, uint64_t *random)
{
    const int32_t pick = (int32_t)(random_bits(random) % 8);
    const int32_t others[] = {BLOB, WIDE, EMPTY, SHORT};
    array_range range =
        pick < 4 ? whole_array(written, MATRIX, pick) : whole_array(written, others[pick - 4], 0);
    const uint64_t edges = range.elements / BLOCK_ELEMENTS + 1;
    range.begin = (int64_t)(random_bits(random) % edges) * BLOCK_ELEMENTS;
    const uint64_t most = random_bits(random) % 2 ? edges : 3;
    const int64_t blocks = (int64_t)(random_bits(random) % (most + 1));
    range.elements = smaller(range.elements - range.begin, blocks * BLOCK_ELEMENTS);
    return range;
}

// A shard has several windows, and ranges may overlap or be empty.
static void any_ranges_come_back(void **state)
{
    (void)state;
    sample written;
    sample_write(&written, 1, 4, 45);
    for (uint64_t seed = 0; seed < 150; seed++) {
        uint64_t random = seed;
        array_range ranges[MOST_RANGES];
        const int count = (int)(seed % (MOST_RANGES + 1));
        for (int i = 0; i < count; i++) {
            ranges[i] = draw_range(&written, &random);
        }
        assert_sweeps(&written, ranges, count);
        assert_reads(&written, draw_range(&written, &random));
    }
    assert_refused(shard_reader_read(written.reader, (array_range){WIDE, 0, 1, 3}, NULL), "no 3");
    sample_free(&written);
}

static void only_the_needed_shards_and_chunks_are_read(void **state)
{
    (void)state;
    sample written;
    sample_write(&written, 1, 3, 64);
    assert_int_equal(unlink(FIRST) + unlink(THIRD), 0);
    // Each has a chunk's bytes, which lie in two as the header comes first. These share one.
    const array_range ranges[] = {{MATRIX, EXP_AVG, 10240, 1024},
                                  {MATRIX, EXP_AVG, 11264, 1024},
                                  {MATRIX, EXP_AVG, 40960, 1024}};
    sweep *going = NULL;
    bytes_read();
    assert_ok(sweep_open(written.reader, ranges, 3, &going));
    assert_int_equal(bytes_read(), CHUNK);
    assert_int_equal(sweep_window_bytes(going), 5 * CHUNK);
    assert_ok(sweep_verify(going));
    assert_int_equal(bytes_read(), 5 * CHUNK);
    sweep_rewind(going);
    assert_delivers(&written, going, ranges, 3);
    assert_int_equal(bytes_read(), 5 * CHUNK);
    sweep_close(going);

    for (int64_t i = 0; i < 1024; i += 8) {
        assert_reads(&written, (array_range){MATRIX, EXP_AVG, 10240 + i, 8});
        assert_reads(&written, (array_range){MATRIX, EXP_AVG, 40960 + i, 8});
    }
    assert_int_equal(bytes_read(), 4 * CHUNK);
    sample_free(&written);
}

static void many_shards_need_few_descriptors(void **state)
{
    (void)state;
    sample written;
    sample_write(&written, 1, 120, 1);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, usual.rlim_max}), 0);
    const array_range all = whole_array(&written, MATRIX, 3);
    assert_sweeps(&written, &all, 1);
    assert_reads(&written, all);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    sample_free(&written);
}

static void masters_are_weights_with_their_remainders(void **state)
{
    (void)state;
    enum { BEGIN = 1001, COUNT = 270000 }; // Over a shard's edge, and a batch's.
    static uint16_t weights[COUNT];
    static int16_t remainders[COUNT];
    static double values[COUNT];
    sample written;
    sample_write(&written, 1, 3, 270);
    assert_ok(shard_reader_read(written.reader, (array_range){MATRIX, 0, BEGIN, COUNT}, weights));
    assert_ok(
        shard_reader_read(written.reader, (array_range){MATRIX, 1, BEGIN, COUNT}, remainders));
    assert_ok(saved_masters_read(written.reader, &written.contents, MATRIX, BEGIN, COUNT, values));
    for (int i = 0; i < COUNT; i++) {
        const uint32_t bits = ((uint32_t)weights[i] << 16) + (uint32_t)remainders[i];
        const int exponent = weights[i] >> 7 & 0xff;
        float master = 0;
        memcpy(&master, &bits, sizeof master);
        assert_true(exponent == 0 || exponent == 0xff || values[i] == master);
    }
    sample_free(&written);
}

// ---- Damage

static void a_flip_of_any_byte_is_caught(void **state)
{
    (void)state;
    sample written;
    sample_write(&written, 1, 3, 1);
    const array_range ranges[] = {whole_array(&written, MATRIX, 0),
                                  whole_array(&written, MATRIX, 1),
                                  whole_array(&written, MATRIX, 2),
                                  whole_array(&written, MATRIX, 3), whole_array(&written, BLOB, 0)};
    static char data[4 * CHUNK];
    for (int64_t offset = 0; offset < written.contents.shards[0].bytes; offset++) {
        flip(FIRST, offset, (int)(offset % 8));
        // A header that has been verified is not read again.
        if (offset <= CHUNK || offset % CHUNK == 0) {
            sample_reopen(&written);
        }
        assert_fails(shard_reader_verify_shard(written.reader, 0), INSTEP_ERROR_FILE, FIRST);
        if (offset % CHUNK % 97 == 0) {
            instep_status status = INSTEP_OK;
            for (int i = 0; i < COUNT_OF(ranges) && status == INSTEP_OK; i++) {
                status = shard_reader_read(written.reader, ranges[i], data);
            }
            assert_fails(status, INSTEP_ERROR_FILE, FIRST);
        }
        flip(FIRST, offset, (int)(offset % 8));
    }
    assert_ok(shard_reader_verify_shard(written.reader, 0));
    sample_free(&written);
}

static void damage_between_two_passes_is_caught(void **state)
{
    (void)state;
    sample written;
    sample_write(&written, 1, 3, 8);
    const array_range range = {MATRIX, EXP_AVG, 1024, 8192};
    sweep *going = NULL;
    assert_ok(sweep_open(written.reader, &range, 1, &going));
    assert_ok(sweep_verify(going));
    flip(SECOND, 30000, 0);
    flip(SECOND, 9000, 0);
    sweep_rewind(going);
    char *window = host_array(sweep_window_bytes(going), 1);
    const delivery *parts = NULL;
    int64_t count = 0;
    assert_fails(sweep_next(going, window, &parts, &count), INSTEP_ERROR_FILE, SECOND,
                 "checksum differs at bytes 8192 to 12287");
    assert_int_equal(count, 0);
    free(window);
    sweep_close(going);
    sample_free(&written);
}

static void assert_second_refused(sample *written, const char *words)
{
    sample_reopen(written);
    assert_fails(shard_reader_verify_shard(written->reader, 1), INSTEP_ERROR_FILE, SECOND, words);
}

static void each_kind_of_damage_has_its_message(void **state)
{
    (void)state;
    sample written;
    for (int64_t blocks = 1; blocks <= 2; blocks++) {
        sample_write(&written, 7, 3, blocks);
        sample_free(&written);
        assert_int_equal(rename(SECOND, blocks == 1 ? "smaller" : "alike"), 0);
        assert_int_equal(unlink(FIRST) + unlink(THIRD), 0);
    }
    sample_write(&written, 8, 4, 2);
    const int64_t bytes = written.contents.shards[1].bytes;
    assert_int_equal(truncate(SECOND, bytes + 1), 0);
    assert_second_refused(&written, "is too long");
    assert_int_equal(truncate(SECOND, bytes - 1), 0);
    assert_second_refused(&written, "is truncated");
    assert_int_equal(truncate(SECOND, 0), 0);
    assert_second_refused(&written, "is truncated");
    assert_int_equal(rename("smaller", SECOND), 0);
    assert_second_refused(&written, "is from another save");
    assert_int_equal(rename("alike", SECOND), 0);
    assert_second_refused(&written, "is from another save");
    assert_int_equal(rename(THIRD, SECOND), 0);
    assert_second_refused(&written, "it is shard 2");
    assert_int_equal(unlink(SECOND), 0);
    assert_second_refused(&written, "is missing");
    assert_int_equal(symlink(FIRST, SECOND), 0);
    assert_second_refused(&written, "is a link");
    sample_free(&written);
}

// The checksums are right in each case.
static void a_shard_must_fit_its_manifest(void **state)
{
    (void)state;
    sample written;
    sample_write(&written, 1, 3, 1);
    saved_array *array = written.contents.parameters[MATRIX].arrays;
    array->format = FP16;
    assert_second_refused(&written, "no \"fc1.weight/weights[1024:2048]\" with 2048 bytes of F16");
    array->format = BF16;
    array->name = "other";
    assert_second_refused(&written, "no \"fc1.weight/other[1024:2048]\"");
    array->name = WEIGHTS_ARRAY;
    written.contents.identity++;
    assert_second_refused(&written, "is from another save");
    sample_free(&written);
}

int test_shards(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_header_is_as_the_format_says),
        cmocka_unit_test(chunks_grow_only_past_a_tebibyte),
        scratch_test(a_writer_takes_only_whole_chunks_and_whole_files),
        scratch_test(any_ranges_come_back),
        scratch_test(only_the_needed_shards_and_chunks_are_read),
        scratch_test(many_shards_need_few_descriptors),
        scratch_test(masters_are_weights_with_their_remainders),
        scratch_test(a_flip_of_any_byte_is_caught),
        scratch_test(damage_between_two_passes_is_caught),
        scratch_test(each_kind_of_damage_has_its_message),
        scratch_test(a_shard_must_fit_its_manifest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// Headers of safetensors files. tests/plan/models.sh has more that are refused.
#include "sample.h"

#include "shard/storage/safetensors.h"
#include "support/checks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ENTRY(name, type, shape, begin, end)                                                       \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" #begin         \
    "," #end "]}"

static file_header header;

// Into `header`, from a file with that JSON and so much data.
static instep_status read_header(const char *json, int64_t data_bytes)
{
    const uint64_t length = strlen(json);
    const int64_t bytes = (int64_t)(sizeof length + length) + data_bytes;
    FILE *file = fopen("model", "w+");
    assert_non_null(file);
    assert_int_equal(fwrite(&length, sizeof length, 1, file), 1);
    fputs(json, file);
    assert_int_equal(fflush(file) + ftruncate(fileno(file), bytes), 0);
    file_header_free(&header);
    const instep_status status = file_header_read(fileno(file), "model", bytes, &header);
    fclose(file);
    return status;
}

static void assert_has(const char *name, const char *type, instep_dtype dtype, int64_t offset,
                       int64_t bytes)
{
    const file_tensor *found = file_header_find(&header, name);
    assert_non_null(found);
    assert_string_equal(found->type, type);
    assert_int_equal(found->dtype, dtype);
    assert_int_equal(found->offset, header.bytes + offset);
    assert_int_equal(found->bytes, bytes);
}

static void what_real_files_have_is_read(void **state)
{
    (void)state;
    // clang-format off
    assert_ok(read_header(" {"
        ENTRY("scalar", "F64", "", 0, 8) ","
        ENTRY("empty", "F32", "3,0", 4, 4) ","
        ENTRY("\\\"\\u00e9\\ud83d\\ude00/重", "BF16", "2,2", 8, 16) ","
        ENTRY("", "F8_E4M3", "4", 16, 20) ","
        "\"__metadata__\" : null ,\n"
        ENTRY("mask", "BOOL", "3", 20, 23) ","
        ENTRY("nibbles", "F4", "2,3", 23, 26) ","
        ENTRY("sixes", "F6_E3M2", "4", 26, 29) ","
        ENTRY("future", "Q1_OF_SOME_LATER_KIND", "64", 29, 37) ","
        "\"more\": {\"data_offsets\": [38, 40], \"note\": [{}], \"shape\": [1], \"dtype\": \"F16\"}"
        "}    ", 40));
    // clang-format on
    assert_int_equal(header.count, 9);
    assert_has("scalar", "F64", INSTEP_FP64, 0, 8);
    assert_has("empty", "F32", INSTEP_FP32, 4, 0);
    assert_has("\"é😀/重", "BF16", INSTEP_BF16, 8, 8);
    assert_has("", "F8_E4M3", INSTEP_DTYPE_DEFAULT, 16, 4);
    assert_has("mask", "BOOL", INSTEP_DTYPE_DEFAULT, 20, 3);
    assert_has("nibbles", "F4", INSTEP_DTYPE_DEFAULT, 23, 3);
    assert_has("sixes", "F6_E3M2", INSTEP_DTYPE_DEFAULT, 26, 3);
    assert_has("future", "Q1_OF_SOME_LATER_KIND", INSTEP_DTYPE_DEFAULT, 29, 8);
    assert_has("more", "F16", INSTEP_FP16, 38, 2);
    assert_null(file_header_find(&header, "__metadata__"));
    assert_ok(read_header("{}", 0));
    assert_null(file_header_find(&header, "scalar"));
    file_header_free(&header);
}

#define assert_bad(json, bytes, ...)                                                               \
    assert_fails(read_header(json, bytes), INSTEP_ERROR_FILE, "model", __VA_ARGS__)

static void data_must_be_there_and_be_its_own(void **state)
{
    (void)state;
#define A ENTRY("a", "F32", "2", 0, 8)
    assert_bad("{" A "}", 7, "truncated", "\"a\"");
    assert_bad("{" A "," A "}", 8, "\"a\" twice");
    assert_bad("{" A "," ENTRY("b", "F32", "2", 0, 8) "}", 8, "overlap");
    assert_bad("{" ENTRY("c", "U8", "2", 7, 9) "," ENTRY("b", "U8", "0", 1, 1) "," A "}", 9,
               "\"a\" and \"c\" overlap");
    assert_bad("{" ENTRY("a", "F4", "8", 0, 8) "}", 8, "do not fit");
    assert_bad("{" ENTRY("a", "X", "", 0, 9223372036854775807) "}", 8, "no range");
    assert_bad("{\"__metadata__\":{},\"__metadata__\":{}}", 0, "twice");
    assert_bad("{\"\xff\":1}", 0, "bad JSON");
    assert_bad("{," A "}", 8, "bad JSON");
    assert_bad("{" A A "}", 8, "bad JSON");
    assert_bad("{\"a\" 1}", 8, "bad JSON");
    file_header_free(&header);
}

static void a_header_that_no_reader_would_take_is_not_written(void **state)
{
    (void)state;
    header_draft draft = {0};
    file_tensor added = {.name = "__metadata__", .type = "U8"};
    assert_ok(header_draft_begin(&draft, "{}"));
    assert_fails(header_draft_add(&draft, &added), INSTEP_ERROR_UNSUPPORTED, "keeps that name");
    added.name = "\xff";
    assert_fails(header_draft_add(&draft, &added), INSTEP_ERROR_UNSUPPORTED, "not UTF-8");
    added.name = "a";
    draft.bytes = LONGEST_HEADER;
    assert_fails(header_draft_add(&draft, &added), INSTEP_ERROR_UNSUPPORTED, "too many tensors");
    free(draft.text);
}

int test_headers(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(what_real_files_have_is_read),
        scratch_test(data_must_be_there_and_be_its_own),
        cmocka_unit_test(a_header_that_no_reader_would_take_is_not_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

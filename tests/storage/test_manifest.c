// The manifest as text. manifest.json is a sample of version 1, which must never change.
#include "storage.h"

#include "shard/storage/manifest_json.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *sample;

static int read_sample(void **state)
{
    (void)state;
    sample = text_of(SAMPLE_MANIFEST);
    return 0;
}

static int free_sample(void **state)
{
    (void)state;
    free(sample);
    return 0;
}

static manifest parsed(const char *text)
{
    manifest result;
    assert_ok(manifest_from_text(text, (int64_t)strlen(text), &result));
    return result;
}

static instep_status outcome_of(const char *text, int64_t bytes)
{
    manifest result;
    const instep_status status = manifest_from_text(text, bytes, &result);
    manifest_free(&result);
    return status;
}

// Of the sample with the first `old` replaced, and sealed again.
static instep_status outcome_with(const char *old, const char *replacement)
{
    const char *at = strstr(sample, old);
    assert_non_null(at);
    char *text = NULL;
    const int bytes =
        asprintf(&text, "%.*s%s%s", (int)(at - sample), sample, replacement, at + strlen(old));
    manifest_seal(text, bytes);
    const instep_status status = outcome_of(text, bytes);
    free(text);
    return status;
}

static manifest written_and_read(const manifest *contents)
{
    char *text = NULL;
    int64_t bytes = 0;
    assert_ok(manifest_to_text(contents, &text, &bytes));
    const manifest result = parsed(text);
    free(text);
    return result;
}

static instep_status outcome_of_writing(const manifest *contents)
{
    char *text = NULL;
    int64_t bytes = 0;
    const instep_status status = manifest_to_text(contents, &text, &bytes);
    assert_true((status == INSTEP_OK) == (text != NULL));
    free(text);
    return status;
}

// ---- Good manifests

static void the_sample_is_read_and_written_back_unchanged(void **state)
{
    (void)state;
    manifest got = parsed(sample);
    assert_true(got.identity == 0xf123456789abcdef && got.seed == UINT64_MAX && got.step == 1100);
    assert_true(number_list_find(&got.counters, "loss_scale")->value == 65536);
    assert_null(number_list_find(&got.counters, "loss"));
    const saved_group *group = &got.groups[0];
    assert_true(number_list_find(&group->settings.values, "beta1")->value == 0.9);
    assert_true(group->settings.schedules[0].plateaus[0].items[0].value == -INFINITY);
    assert_true(group->record[0] == 0.1 + 0.2 && signbit(group->record[1]));
    assert_true(isnan(group->record[2]));
    assert_string_equal(got.parameters[0].names[1], "head/\"重\"\\\n");
    assert_int_equal(got.parameters[1].group, -1);
    const saved_array *moment = saved_array_find(&got.parameters[0], "exp_avg");
    assert_int_equal(moment->format, SIGNED_BYTES);
    assert_memory_equal(moment->runs, ((piece_run[]){{2, 1, 2048}, {0, 1, 52}}), 32);
    assert_true(got.shards[1].checksums[1] == 0xfedcba9876543210);

    char *text = NULL;
    int64_t bytes = 0;
    assert_ok(manifest_to_text(&got, &text, &bytes));
    assert_string_equal(text, sample);
    free(text);
    manifest_free(&got);
}

static void every_double_comes_back_with_its_bits(void **state)
{
    (void)state;
    static double values[4000] = {0,      -0.0,   DBL_MAX, -DBL_MAX, DBL_MIN, DBL_TRUE_MIN,
                                  0x1p53, 0x1p63, -0x1p63, 1e15,     1e23,    INFINITY};
    uint64_t seed = 1;
    for (int i = 12; i < COUNT_OF(values); i++) {
        const uint64_t bits = random_bits(&seed);
        memcpy(&values[i], &bits, sizeof bits);
        values[i] = i % 2 || isnan(values[i]) ? (double)(bits >> i % 16) : values[i];
    }
    manifest given = parsed(sample);
    given.groups[0].record = values;
    given.groups[0].record_count = COUNT_OF(values);
    manifest got = written_and_read(&given);
    assert_memory_equal(got.groups[0].record, values, sizeof values);
    manifest_free(&got);
    manifest_free(&given);
}

static void a_name_may_be_any_utf8(void **state)
{
    (void)state;
    char longest[MAX_SAVED_NAME_BYTES + 2] = "";
    for (int i = 0; i < MAX_SAVED_NAME_BYTES; i++) {
        longest[i] = (char)(1 + i % 127);
    }
    const char *names[] = {longest, "../../etc", "\\", "\"],", "ωزن😀", "\\u0000", " "};
    manifest given = parsed(sample);
    given.parameters[1].names = names;
    given.parameters[1].name_count = COUNT_OF(names);
    manifest got = written_and_read(&given);
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_string_equal(got.parameters[1].names[i], names[i]);
    }
    longest[MAX_SAVED_NAME_BYTES] = 'x';
    assert_fails(outcome_of_writing(&given), INSTEP_ERROR_UNSUPPORTED, "1 to 1024 bytes");
    names[0] = "caf\xe9";
    assert_fails(outcome_of_writing(&given), INSTEP_ERROR_ARGUMENT, "caf\\xe9", "not UTF-8");
    manifest_free(&got);
    manifest_free(&given);
}

static void unknown_members_and_other_spacing_are_accepted(void **state)
{
    (void)state;
    assert_ok(outcome_with("\"step\"", "\"later\": {\"groups\": [\"]\\\"\", {}]},\r\n\t\"step\""));
    assert_ok(outcome_with("\"rule\"", "\"later\": null, \"rule\""));
    assert_ok(outcome_with("{\"name\"", "{\"later\": [1], \"name\""));
    assert_ok(outcome_with("\"groups\": [", "\"gr\\u006fups\" :["));
    assert_ok(outcome_with("{\n  \"format\": ", "{\"format\":"));
}

static void bytes_of_the_8_bit_formats_have_no_padding(void **state)
{
    (void)state;
    assert_int_equal(saved_bytes(SIGNED_BYTES, 0), 0);
    assert_int_equal(saved_bytes(SIGNED_BYTES, 1024), 1088);
    assert_int_equal(saved_bytes(UNSIGNED_BYTES, 1024 + 17), 1088 + 17 + 2);
    assert_int_equal(saved_bytes(REMAINDER_8, 17), 17);
    assert_int_equal(saved_bytes(REMAINDER_16, 17), 34);
}

// ---- Bad ones

static void any_changed_or_missing_byte_is_damage(void **state)
{
    (void)state;
    const int64_t bytes = (int64_t)strlen(sample);
    for (int64_t i = 0; i < bytes; i++) {
        assert_fails(outcome_of(sample, i), INSTEP_ERROR_FILE, "manifest");
        for (int bit = 0; bit < 8; bit++) {
            sample[i] = (char)(sample[i] ^ 1 << bit);
            assert_fails(outcome_of(sample, bytes), INSTEP_ERROR_FILE, "damaged");
            sample[i] = (char)(sample[i] ^ 1 << bit);
        }
    }
}

static void a_newer_version_is_told_from_damage(void **state)
{
    (void)state;
    assert_fails(outcome_with("1,", "12, not even JSON"), INSTEP_ERROR_UNSUPPORTED, "version 12",
                 "up to version 1");
    char *digit = strchr(sample, '1');
    *digit = '2';
    assert_fails(outcome_of(sample, (int64_t)strlen(sample)), INSTEP_ERROR_FILE, "version 2",
                 "checksum does not match");
    *digit = '1';
}

static void each_broken_rule_is_named(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"instep checkpoint", "other", "not instep's"},
        {"\"version\": 1", "\"version\": 1.5", "not instep's"},
        {"\"step\"", "\"version\": 2, \"step\"", "\"version\" twice"},
        {"\"step\"", "\"shards\": [], \"step\"", "\"shards\" twice"},
        {"\"step\"", "7: 1, \"step\"", "name is not a string"},
        {"\"step\"", "\"stop\"", "\"step\" is missing"},
        {"\"groups\"", "\"troops\"", "\"groups\" is missing"},
        {"\"groups\"", "\"groups\": 1, \"troops\"", "\"groups\" must be a list"},
        {"\"shards\"", "\"shards\": [], \"old\"", "no shard"},
        {"c0\"}", "c0\"},", "nothing follows a ','"},
        {"1100", "-1", "\"step\" must be a whole number from 0"},
        {"1100", "9223372036854775807", "from 0 to 9007199254740992"},
        {"1100", "9223372036854775808", "too big"},
        {"1100", "\033", "not JSON"},
        {"f123", "F123", "\"identity\" must be a string of 16 hexadecimal"},
        {"cpu", "\\u001b[2J", "\"\\x1b[2J\" must be printable"},
        {"beta1", "lr", "duplicate"},
        {"0.001", "\"fast\"", "groups[0]: \"lr\" must be a number"},
        {"plateau()", "\\u009b", "the schedule of lr: \"text\" must be printable"},
        {"[\"scale\"]", "[]", "parameters[1]: it has no name"},
        {"\"scale\"", "\"\"", "1 to 1024 bytes"},
        {"\"scale\"", "\"a\\u0000b\"", "not JSON"},
        {"\"scale\"", "\"head/\\\"重\\\"\\\\\\n\"", "have the name \"head/\"重\"\\\\x0a\""},
        {"\"group\": 0", "\"group\": 1", "\"embed\": \"group\" must be a whole number from 0 to 0"},
        {"[3, 700]", "[3, 701]", "the shape's 2103 elements"},
        {"[3, 700]", "[-3, -700]", "\"shape[]\" must be"},
        {"[0, 5]", "[0, 4294967296, 4294967296]", "more than 2^50"},
        {"[0, 5]", "[0, 1, 1, 1, 1, 1, 1, 1, 1]", "at most 8"},
        {"\"weights\"", "\"weighs\"", "first array must be \"weights\""},
        {"bf16", "signed8", "weights cannot be signed8"},
        {"bf16", "fp16", "fp16 weights cannot have a remainder in remainder16"},
        {"2100, \"runs\": [[1, 1, 2100", "9, \"runs\": [[1, 1, 9", "the shape's 2100 elements"},
        {"signed8", "fp8", "no format \"fp8\""},
        {"exp_avg", "../x", "letters, digits"},
        {"exp_avg", "weights", "two arrays have the name \"weights\""},
        {", [2, 1, 52]", "", "52 of its elements are in no piece"},
        {"[2, 1, 52]", "[2, 1, 53]", "more elements than the array"},
        {"[2, 1, 52]", "[3, 1, 52]", "arrays[0]: runs[1]: \"first_shard\" must be"},
        {"[2, 1, 52]", "[2, 1]", "list of three"},
        {"[0, 2, 1024]", "[2, 2, 1024]", "\"shards\" must be a whole number from 1 to 1"},
        {"[1, 1, 2100]", "[1, 2, 1050]", "within a block"},
        {"[1, 1, 2100]", "[1, 1, 100], [2, 1, 2000]", "within a block"},
        {"6500", "6255", "shard 1 has 6255 bytes, but what it holds needs 6256"},
        {"\"blob_bytes\": 12", "\"blob_bytes\": 500", "shard 0 has 2500 bytes"},
        {"\"blob_bytes\": 12", "\"blob_bytes\": 268435457", "from 0 to 268435456"},
        {"6500", "1125899906842624", "shards[1]: \"checksums\" must be a string of 4398046511104"},
        {"4096", "5000", "power of two"},
        {"4096", "0", "from 4096 to 67108864"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(outcome_with(cases[i][0], cases[i][1]), INSTEP_ERROR_FILE, cases[i][2]);
    }
}

// With so many copies of `item` after `place`.
static instep_status outcome_with_many(const char *place, const char *item, int count)
{
    char *text = calloc(strlen(place) + strlen(item) * count + 1, 1);
    char *end = stpcpy(text, place);
    for (int i = 0; i < count; i++) {
        end = stpcpy(end, item);
    }
    const instep_status status = outcome_with(place, text);
    free(text);
    return status;
}

static void limits_are_met_before_the_parser_is(void **state)
{
    (void)state;
    assert_fails(outcome_with_many("\"record\": ", "[", 100000), INSTEP_ERROR_FILE, "16 deep");
    assert_fails(outcome_with_many("\"record\": [", "0,", MAX_JSON_VALUES), INSTEP_ERROR_FILE,
                 "groups[0]", "more than 1048576 JSON values");
    assert_fails(outcome_with_many("\"shards\": [", "0,", MAX_SHARDS), INSTEP_ERROR_FILE,
                 "more than 1048576 shards");
    assert_fails(outcome_of(sample, MAX_MANIFEST_BYTES + 1), INSTEP_ERROR_FILE, "limit");
}

// Each of its arrays lies in all 4,096 shards.
static manifest spread_out(int32_t arrays, int64_t piece_elements)
{
    enum { SHARDS = 4096 };
    static uint64_t checksum;
    static piece_run run;
    run = (piece_run){0, SHARDS, piece_elements};
    manifest made = parsed(sample);
    made.chunk_bytes = MOST_CHUNK_BYTES;
    made.shard_count = SHARDS;
    assert_ok(PILE_ARRAY(&made.memory, made.shards, SHARDS));
    for (int i = 0; i < SHARDS; i++) {
        made.shards[i] = (saved_shard){MOST_CHUNK_BYTES, &checksum};
    }
    saved_parameter *owner = &made.parameters[2];
    const saved_array weights = owner->arrays[0];
    owner->array_count = 1 + arrays;
    assert_ok(PILE_ARRAY(&made.memory, owner->arrays, owner->array_count));
    owner->arrays[0] = weights;
    for (int i = 1; i <= arrays; i++) {
        char name[16];
        FORMAT_TEXT(name, "v%d", i);
        owner->arrays[i] = (saved_array){NULL, FP64, SHARDS * piece_elements, &run, 1};
        assert_ok(pile_copy_text(&made.memory, name, &owner->arrays[i].name));
    }
    return made;
}

static void a_small_manifest_cannot_claim_endless_work(void **state)
{
    (void)state;
    manifest made = spread_out(100, BLOCK_ELEMENTS);
    assert_ok(outcome_of_writing(&made));
    manifest_free(&made);

    made = spread_out(2048, MAX_SAVED_ELEMENTS / 4096); // 2^64 bytes, which would wrap to none.
    assert_fails(outcome_of_writing(&made), INSTEP_ERROR_UNSUPPORTED, "more bytes than its shards");
    manifest_free(&made);

    made = spread_out(MAX_SAVED_ARRAYS - 1, BLOCK_ELEMENTS);
    made.parameters[0].arrays[2] = made.parameters[2].arrays[1];
    assert_fails(outcome_of_writing(&made), INSTEP_ERROR_UNSUPPORTED, "more than 67108864 pieces");
    manifest_free(&made);
}

int test_manifest(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sample_is_read_and_written_back_unchanged),
        cmocka_unit_test(every_double_comes_back_with_its_bits),
        cmocka_unit_test(a_name_may_be_any_utf8),
        cmocka_unit_test(unknown_members_and_other_spacing_are_accepted),
        cmocka_unit_test(bytes_of_the_8_bit_formats_have_no_padding),
        cmocka_unit_test(any_changed_or_missing_byte_is_damage),
        cmocka_unit_test(a_newer_version_is_told_from_damage),
        cmocka_unit_test(each_broken_rule_is_named),
        cmocka_unit_test(limits_are_met_before_the_parser_is),
        cmocka_unit_test(a_small_manifest_cannot_claim_endless_work),
    };
    return cmocka_run_group_tests(tests, read_sample, free_sample);
}

static void the_program_keeps_its_commas(void **state)
{
    (void)state;
    char text[8];
    FORMAT_TEXT(text, "%.1f", 0.5);
    assert_string_equal(text, "0,5");
}

int test_manifest_in_locale(void)
{
    setlocale(LC_NUMERIC, "");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sample_is_read_and_written_back_unchanged),
        cmocka_unit_test(every_double_comes_back_with_its_bits),
        cmocka_unit_test(the_program_keeps_its_commas),
    };
    return cmocka_run_group_tests(tests, read_sample, free_sample);
}

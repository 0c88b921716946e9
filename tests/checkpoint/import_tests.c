// Weights from safetensors files that the test writes itself.
#include "checkpoint/job.h"
#include "checkpoint/suites.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 4100 };

typedef struct file_entry {
    const char *name;
    instep_dtype dtype;
    const char *shape; // Of COUNT elements.
} file_entry;

// With all the bits that the type has.
static double value_at(instep_dtype dtype, int64_t index)
{
    uint64_t random = index;
    const uint64_t bits = random_bits(&random);
    if (dtype == INSTEP_FP64) {
        return (double)(int64_t)bits * 0x1p-63;
    }
    return dtype == INSTEP_FP32 ? float_of(0x3f000000 | (bits & 0x80ffffff))
                                : half_value(dtype, 0x3800 | (bits & 0x87ff));
}

static void put_values(char *data, instep_dtype dtype)
{
    if (dtype == INSTEP_INT32) {
        return;
    }
    static double values[COUNT];
    for (int i = 0; i < COUNT; i++) {
        values[i] = value_at(dtype, i);
    }
    void *encoded = encode_doubles(dtype, values, COUNT);
    memcpy(data, encoded, COUNT * instep_dtype_size(dtype));
    free(encoded);
}

#define FILE_OF(...) file_of((const file_entry[]){__VA_ARGS__, {0}})

// Its header is not padded, so the data need not be aligned.
static const char *file_of(const file_entry *entries)
{
    static const char *const spellings[] = {[INSTEP_FP64] = "F64",
                                            [INSTEP_FP32] = "F32",
                                            [INSTEP_BF16] = "BF16",
                                            [INSTEP_FP16] = "F16",
                                            [INSTEP_INT32] = "I32"};
    const char *header = "{\"__metadata__\":{\"format\":\"pt\"}";
    int end = 0;
    for (const file_entry *each = entries; each->name; each++) {
        const int start = end;
        end += COUNT * (int)instep_dtype_size(each->dtype);
        header = text_of("%s,\"%s\":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%d,%d]}",
                         header, each->name, spellings[each->dtype], each->shape, start, end);
    }
    header = text_of("%s}", header);
    const int64_t length = (int64_t)strlen(header);
    char *whole = host_array(8 + length + end, 1);
    char *data = mempcpy(mempcpy(whole, &length, 8), header, length);
    for (const file_entry *each = entries; each->name; each++) {
        put_values(data, each->dtype);
        data += COUNT * instep_dtype_size(each->dtype);
    }
    const char *path = fresh_path();
    put_file(path, whole, data - whole);
    free(whole);
    return path;
}

static instep_load_result import(const job *run, const char *file, bool allows_changes)
{
    instep_load_result result = {.size = sizeof result};
    assert_ok(instep_optimizer_import(run->optimizer, file,
                                      LOAD_OPTIONS(.allows_changes = allows_changes), &result));
    return result;
}

// The masters are the file's values, rounded only where they have fewer bits.
static void check_tensor(const job *run, int t, instep_dtype source)
{
    const model_tensor *tensor = &run->net.tensors[t];
    const instep_dtype dtype = tensor->held.dtype;
    const bool is_rounded = tensor->frozen || tensor->held.master > INSTEP_MASTER_EXACT;
    const double closer = tensor->held.master == INSTEP_MASTER_24_BIT ? 256 : 1;
    static double masters[COUNT];
    assert_ok(instep_optimizer_read_state(run->optimizer, run->parameters[t], "master", INSTEP_FP64,
                                          COUNT, masters));
    double *weights = job_weights(run, t);
    for (int i = 0; i < COUNT; i++) {
        const double given = value_at(source, i);
        const double wanted = dtype == INSTEP_FP64 ? given : (float)given;
        const double spacing = spacing_at(dtype, wanted);
        assert_near(masters[i], wanted, is_rounded ? spacing / closer / 2 : 0);
        assert_near(weights[i], masters[i], spacing / 2);
    }
    free(weights);
}

static void every_type_is_converted_to_every_other(void **state)
{
    static const instep_dtype sources[] = {INSTEP_FP32, INSTEP_BF16, INSTEP_FP64, INSTEP_FP16};
    model net = {
        .groups = {{"sgd"}},
        .tensors = {{"a", 0, 2, {41, 100}, {INSTEP_BF16}},
                    {"b", 0, 1, {COUNT}, {INSTEP_FP32}},
                    {"c", 0, 1, {COUNT}, {INSTEP_BF16}, .frozen = true},
                    {"d", 0, 1, {COUNT}, {INSTEP_FP16}},
                    {"e", 0, 1, {COUNT}, {INSTEP_FP64}},
                    {"f", 0, 1, {COUNT}, {INSTEP_BF16, INSTEP_MASTER_24_BIT}},
                    {"g", 0, 1, {COUNT}, {INSTEP_FP16, INSTEP_MASTER_NONE}}},
    };
    net.tensors[3].name = kernels_come_cheap() ? "d" : NULL;
    layout laid = {.options = options_of(state)};
    laid.caller_holds_weights = laid.options.stage == INSTEP_STAGE_2;
    laid.options.offload = 0.5;
    job *run = job_start(test_world, net, laid);
    job_train(run, 1);
    for (int s = 0; s < COUNT_OF(sources); s++) {
        const instep_dtype type = sources[s];
        const char *file =
            FILE_OF({"g", type, "[4100]"}, {"f", type, "[4100]"}, {"e", type, "[4100]"},
                    {"positions", INSTEP_INT32, "[4100]"}, {"d", type, "[4100]"},
                    {"c", type, "[4100]"}, {"b", type, "[4100]"}, {"a", type, "[41, 100]"});
        const instep_load_result result = import(run, file, false);
        assert_string_equal(result.path, file);
        assert_int_equal(result.loaded, tensor_count(&net));
        assert_int_equal(result.unused, 8 - tensor_count(&net));
        for (int t = 0; t < tensor_count(&net); t++) {
            check_tensor(run, t, type);
        }
    }
    job_end(run);
}

static model two_vectors(void)
{
    return (model){
        .groups = {{"adamw_schedulefree", {{"lookahead_steps", 2}, {"ema_decay", 0.5}}}},
        .tensors = {{"a", 0, 1, {COUNT}, {INSTEP_FP32}},
                    {"b", 0, 1, {COUNT}, {INSTEP_FP32}, .second_name = "tied to b"}},
    };
}

static void the_state_is_treated_as_after_writing_to_the_weights(void **state)
{
    (void)state;
    job *imported = job_after(two_vectors(), 3);
    import(imported, FILE_OF({"a", INSTEP_FP32, "[4100]"}, {"tied to b", INSTEP_FP32, "[4100]"}),
           false);
    job *written = job_after(two_vectors(), 3);
    static float values[COUNT];
    put_values((char *)values, INSTEP_FP32);
    for (int t = 0; t < 2; t++) {
        write_floats(test_device, values, INSTEP_FP32, weights_of(written->optimizer, t).memory);
    }
    assert_ok(instep_optimizer_weights_changed(written->optimizer));
    job_train(imported, 3);
    job_train(written, 3);
    assert_same_lines(record_of(imported), record_of(written));
    job_end(imported);
    job_end(written);
}

#define assert_not_imported(run, file, status, ...)                                                \
    assert_refusal_changes_nothing(                                                                \
        run, instep_optimizer_import((run)->optimizer, file, NULL, NULL), status, __VA_ARGS__)

static void a_tensor_that_is_missing_or_does_not_fit_is_named(void **state)
{
    (void)state;
    const file_entry misfits[] = {{"c", INSTEP_FP32, "[4100]"},
                                  {"b", INSTEP_FP32, "[2, 2050]"},
                                  {"b", INSTEP_INT32, "[4100]"}};
    for (int i = 0; i < COUNT_OF(misfits); i++) {
        job *run = job_after(two_vectors(), 1);
        const char *file = FILE_OF({"a", INSTEP_FP16, "[4100]"}, misfits[i]);
        assert_not_imported(run, file, INSTEP_ERROR_MISMATCH, "\"b\"");
        const char *before = record_of(run);
        const instep_load_result result = import(run, file, true);
        assert_int_equal(result.loaded, 1);
        assert_int_equal(result.missing, 1);
        check_tensor(run, 0, INSTEP_FP16);
        assert_same_lines(lines_with(record_of(run), "b: "), lines_with(before, "b: "));
        job_end(run);
    }
}

static void a_bad_file_is_refused_by_name(void **state)
{
    (void)state;
    job *run = job_after(two_vectors(), 1);
    const char *file = FILE_OF({"a", INSTEP_FP32, "[4100]"}, {"b", INSTEP_FP32, "[4100]"});
    cut_last_byte(file);
    assert_not_imported(run, file, INSTEP_ERROR_FILE, file);
    put_file(file, "PK\3\4 as torch.save writes", 25);
    assert_not_imported(run, file, INSTEP_ERROR_FILE, file);
    remove_tree(file);
    assert_not_imported(run, file, INSTEP_ERROR_FILE, file);
    put_folder(file);
    assert_not_imported(run, file, INSTEP_ERROR_FILE, file);
    assert_not_imported(run, NULL, INSTEP_ERROR_ARGUMENT, "null");
    job_end(run);
}

int run_import_tests(void)
{
    const struct CMUnitTest tests[] = {
        AT_EVERY_STAGE(every_type_is_converted_to_every_other),
        cmocka_unit_test(the_state_is_treated_as_after_writing_to_the_weights),
        cmocka_unit_test(a_tensor_that_is_missing_or_does_not_fit_is_named),
        cmocka_unit_test(a_bad_file_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// Manifests that are well sealed, but hold what no save writes.
#include "checkpoint/job.h"
#include "checkpoint/suites.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

typedef struct edit {
    const char *old; // Its first occurrence is replaced.
    const char *new;
    instep_status status;
    const char *words;
} edit;

// Returns the path of a checkpoint after three steps, which the caller may edit.
static const char *saved(model net)
{
    const char *folder = fresh_path();
    job *run = job_after(net, 3);
    job_save(run, folder);
    job_end(run);
    return checkpoint_at(folder, 3);
}

static const char *manifest_of(const char *checkpoint)
{
    char *read = contents_of(text_of("%s/" MANIFEST, checkpoint), NULL);
    const char *text = text_of("%s", read);
    free(read);
    return text;
}

static void rewrite(const char *checkpoint, const char *text, edit change)
{
    const char *place = strstr(text, change.old);
    assert_non_null(place);
    const char *rest = place + strlen(change.old);
    const char *body = text_of("%.*s%s%.*s", (int)(place - text), text, change.new,
                               (int)(strstr(rest, "\"checksum\":") - rest), rest);
    const char *sealed = text_of("%s\"checksum\": \"%016" PRIx64 "\"\n}\n", body,
                                 (uint64_t)XXH3_64bits(body, strlen(body)));
    put_file(text_of("%s/" MANIFEST, checkpoint), sealed, (int64_t)strlen(sealed));
}

static void check_refusals(const char *checkpoint, model net, const edit *edits, int count)
{
    const char *text = manifest_of(checkpoint);
    job *run = stranger_after(net, 1);
    const char *before = record_of(run);
    for (const edit *each = edits; each < edits + count; each++) {
        rewrite(checkpoint, text, *each);
        assert_all_fail(instep_optimizer_load(run->optimizer, checkpoint, NULL, NULL), each->status,
                        checkpoint, each->words);
    }
    assert_same_lines(record_of(run), before);
    job_train(run, 1);
    job_end(run);
}

static void odd_counters_settings_and_groups_are_refused(void **state)
{
    (void)state;
    const instep_status damaged = INSTEP_ERROR_FILE;
    const instep_status bad = INSTEP_ERROR_ARGUMENT;
    const instep_status other = INSTEP_ERROR_MISMATCH;
    const edit edits[] = {
        {"\"steps\": 3", "\"steps\": -1", damaged, "steps"},
        {"\"skips_in_a_row\": 0", "\"skips_in_a_row\": 1e300", damaged, "skips_in_a_row"},
        {"\"loss_scale\": 6", "\"loss_scale\": 0", damaged, "loss_scale"},
        {"\"clean_steps\": 0", "\"clean_steps\": 4294967296", damaged, "clean_steps"},
        {"\"has_stepped\": 1", "\"has_stepped\": 0.5", damaged, "has_stepped"},
        {"\"fast_steps\": 0", "\"fast_steps\": \"nan\"", damaged, "fast_steps"},
        {"\"scale\": 1,", "\"scale\": \"nan\",", damaged, "scale"},
        {"\"divisor\": 1", "\"divisor\": 0", bad, "divisor"},
        {"\"beta1\": 0.9", "\"beta1\": \"inf\"", bad, "beta1"},
        {"\"nesterov\": 0", "\"nesterov\": 1", bad, "nesterov"},
        {"\"max_grad_norm\": 20", "\"max_grad_norm\": \"inf\"", bad, "infinite"},
        {"warmup(2) then", "warmup(2 then", bad, "schedule"},
        {"linear(1, 0.1, 20)", "exponential(2)", bad, "without limit"},
        {"\"lr\": {", "\"amsgrad\": {", INSTEP_ERROR_UNSUPPORTED, "flag"},
        {"\"lr\": {", "\"pace\": {", other, "pace"},
        {"\"beta1\"", "\"beta9\"", other, "beta9"},
        {"\"group\": 0", "\"group\": 1", other, "sgd"},
        {"\"group\": null", "\"group\": 0", other, "frozen"},
        {"\"state.exp_avg\"", "\"state.other\"", other, "state.other"},
        {"\"signed8\"", "\"unsigned8\"", other, "unsigned8"},
    };
    check_refusals(saved(eventful_model()), eventful_model(), edits, COUNT_OF(edits));
}

static void odd_records_are_refused(void **state)
{
    (void)state;
    const edit edits[] = {
        {"\"record\": [1, 5,", "\"record\": [1, 4,", INSTEP_ERROR_FILE, "record"},
        {"\"record\": [1, 5,", "\"record\": [1, 2147483647,", INSTEP_ERROR_FILE, "record"},
        {"\"record\": [1, 5,", "\"record\": [1, \"nan\",", INSTEP_ERROR_FILE, "record"},
        {"\"record\": [", "\"record\": [], \"was\": [", INSTEP_ERROR_FILE, "record"},
        {"\"history_size\": 5", "\"history_size\": 1e15", INSTEP_ERROR_ARGUMENT, "history_size"},
        {"\"loss_scaling\": 0", "\"loss_scaling\": 1", INSTEP_ERROR_UNSUPPORTED, "loss_scaling"},
    };
    const model net = lbfgs_model(INSTEP_FP32, false);
    check_refusals(saved(net), net, edits, COUNT_OF(edits));
}

// The factors are those of the transposed matrix. The saved average would need a commit.
static void a_method_s_odd_array_is_refused_before_room_is_made(void **state)
{
    (void)state;
    model net = {.groups = {{"adafactor", {{"ema_decay", 0.5}}}},
                 .tensors = {{"matrix", 0, 2, {30, 71}}}};
    const char *checkpoint = saved(net);
    net.tensors[0] = (model_tensor){"matrix", 0, 2, {71, 30}};
    check_refusals(checkpoint, net, &(edit){"[30, 71]", "[71, 30]", INSTEP_ERROR_FILE, "row_var"},
                   1);
}

static void a_missing_counter_starts_afresh(void **state)
{
    (void)state;
    const char *checkpoint = saved(eventful_model());
    rewrite(checkpoint, manifest_of(checkpoint), (edit){"\"loss_scale\"", "\"unknown\""});
    job *run = stranger_after(eventful_model(), 1);
    job_load(run, checkpoint, NULL);
    assert_true(statistics_of(run->optimizer).loss_scale == 4);
    job_end(run);
}

int run_manifest_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(odd_counters_settings_and_groups_are_refused),
        cmocka_unit_test(odd_records_are_refused),
        cmocka_unit_test(a_method_s_odd_array_is_refused_before_room_is_made),
        cmocka_unit_test(a_missing_counter_starts_afresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

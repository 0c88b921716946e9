// The checkpoints in v1/ open, and go on as the run that saved them did.
#include "checkpoint/job.h"
#include "checkpoint/v1/models.h"
#include "ops/blas_probe.h"

#include <stdlib.h>

// Muon's products depend on the BLAS library, so after a step only its momentum is exact.
static const char *exact_lines(const char *record)
{
    const char *rest = lines_without(record, "muon: weights");
    return lines_without(lines_without(rest, "muon: master"), "muon: swapped in");
}

static const char *expected_record(const char *path, const char *when)
{
    char *contents = contents_of(text_of("%s.%s.txt", path, when), NULL);
    const char *record = text_of("%s", contents);
    free(contents);
    return record;
}

static void check_model(int index, void **state)
{
    const char *path = text_of("%s/%s", V1_FOLDER, v1_name(index));
    job *run = job_start(test_world, v1_model(index),
                         (layout){options_of(state), .is_reversed = true, .is_stranger = true});
    const instep_load_result result = job_load(run, path, NULL);
    assert_int_equal(result.step, V1_SAVED_STEP);
    assert_int_equal(result.blob_bytes, sizeof V1_BLOB);
    assert_memory_equal(result.blob, V1_BLOB, sizeof V1_BLOB);
    assert_same_lines(record_of(run), expected_record(path, "saved"));
    job_train(run, V1_LATER_STEP - V1_SAVED_STEP);
    assert_same_lines(exact_lines(record_of(run)), exact_lines(expected_record(path, "later")));
    job_end(run);
}

static void every_rule_and_format_opens(void **state)
{
    check_model(0, state);
}

static void a_history_of_lbfgs_opens(void **state)
{
    check_model(1, state);
}

int main(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    skip_without_blas();
    const struct CMUnitTest tests[] = {
        AT_STAGE(every_rule_and_format_opens, 1),
        AT_STAGE(every_rule_and_format_opens, 3),
        AT_STAGE(a_history_of_lbfgs_opens, 2),
    };
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

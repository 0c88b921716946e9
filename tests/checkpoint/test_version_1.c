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

// Kernels are built for a stranger's state, and then again for the saved.
static job *job_for(model net, void **state)
{
    const layout laid = {options_of(state), .is_reversed = true,
                         .is_stranger = kernels_come_cheap()};
    return job_start(test_world, net, laid);
}

static void check_model(int index, void **state)
{
    const char *path = text_of("%s/%s", V1_FOLDER, v1_name(index));
    job *run = job_for(v1_model(index), state);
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

static void the_first_few_tensors_open_alone(void **state)
{
    const char *path = text_of("%s/%s", V1_FOLDER, v1_name(0));
    model net = v1_model(0);
    net.tensors[kernels_come_cheap() ? 6 : 1].name = NULL;
    job *run = job_for(net, state);
    job_load(run, path, LOAD_OPTIONS(.allows_changes = 1));
    for (int later = 0; later < 2; later++) {
        job_train(run, later * (V1_LATER_STEP - V1_SAVED_STEP));
        // Without the rest there may be no average to swap in.
        const char *record = lines_without(record_of(run), "swapped in");
        const char *expected =
            lines_without(expected_record(path, later ? "later" : "saved"), "swapped in");
        for (int t = 0; t < tensor_count(&net); t++) {
            const char *owner = text_of("%s: ", net.tensors[t].name);
            assert_same_lines(lines_with(record, owner), lines_with(expected, owner));
        }
    }
    job_end(run);
}

static void a_history_of_lbfgs_opens(void **state)
{
    check_model(1, state);
}

int main(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    skip_without_blas();
    const struct CMUnitTest with_few_kernels[] = {
        AT_STAGE(the_first_few_tensors_open_alone, 1),
        AT_STAGE(a_history_of_lbfgs_opens, 2),
    };
    const struct CMUnitTest with_dozens[] = {
        AT_STAGE(every_rule_and_format_opens, 1),
        AT_STAGE(every_rule_and_format_opens, 3),
    };
    int failures = cmocka_run_group_tests(with_few_kernels, NULL, NULL);
    // OpenCL on a CPU would take half a minute to build them, so it waits to be asked by name.
    if (kernels_come_cheap() || argc > 1 || test_device_info().is_gpu) {
        failures += cmocka_run_group_tests(with_dozens, NULL, NULL);
    }
    return harness_finish(failures);
}

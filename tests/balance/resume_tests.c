// A run that is saved and loaded under one balance after another has the bits of one rank's.
#include "balance/paces.h"
#include "balance/suites.h"
#include "checkpoint/job.h"
#include "ops/blas_probe.h"

typedef struct leg {
    pace speeds;
    layout laid;
} leg;

// clang-format off
static const leg legs[] = {
    {RISING, {{.stage = INSTEP_STAGE_1}, .caller_holds_weights = true}},
    {FALLING, {{.stage = INSTEP_STAGE_3, .shard_ranks = 2}, .is_reversed = true}},
    {LAST_ALONE, {{.stage = INSTEP_STAGE_3, .offload = 0.5}, .commits_often = true}},
    {EVEN, {{.stage = INSTEP_STAGE_2}}},
    {FIRST_ALONE, {{.stage = INSTEP_STAGE_2, .bucket_bytes = 9000}, .caller_holds_weights = true}},
    {RISING, {{.stage = INSTEP_STAGE_0}}},
};
// clang-format on

static void relay(model net, bool is_reproducible)
{
    const char *folder = fresh_path();
    job *unbroken = job_start(own_world(INSTEP_BACKEND_AUTO), net,
                              (layout){.options = {.reproducible = is_reproducible}});
    for (int turn = 0; turn < COUNT_OF(legs); turn++) {
        layout laid = legs[turn].laid;
        laid.options = paced(laid.options, legs[turn].speeds);
        laid.options.reproducible = is_reproducible;
        laid.is_stranger = turn > 0;
        job *run = job_start(test_world, net, laid);
        if (turn > 0) {
            assert_int_equal(job_load(run, folder, NULL).loaded, tensor_count(&net));
        }
        job_train(run, 2);
        job_train(unbroken, 2);
        assert_same_lines(record_of(run), record_of(unbroken));
        assert_ok(instep_optimizer_check_replicas(run->optimizer));
        job_save(run, folder);
        job_end(run);
    }
    job_end(unbroken);
}

static void an_eventful_run_is_resumed(void **state)
{
    (void)state;
    relay(eventful_model(), false);
}

// LAMB for the norms of whole tensors.
static void adafactor_sparse_adam_and_lamb_are_resumed(void **state)
{
    (void)state;
    relay((model){.groups = {{"adafactor"}, {"sparse_adam", {{"lr", 0.1}}}, {"lamb"}},
                  .tensors = {{"matrix", 0, 2, {90, 71}},
                              {"table", 1, 2, {31, 300}},
                              {"stack", 0, 3, {3, 40, 29}},
                              {"vector", 2, 1, {5000}}}},
          false);
}

static void lbfgs_is_resumed(void **state)
{
    (void)state;
    relay(lbfgs_model(INSTEP_FP64, true), false);
}

static void muon_is_resumed(void **state)
{
    (void)state;
    skip_without_blas();
    relay(muon_model(), true);
}

int run_resume_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_eventful_run_is_resumed),
        cmocka_unit_test(adafactor_sparse_adam_and_lamb_are_resumed),
        cmocka_unit_test(lbfgs_is_resumed),
        cmocka_unit_test(muon_is_resumed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

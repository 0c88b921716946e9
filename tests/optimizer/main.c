// test_optimizer [PATTERN] runs the tests whose names match PATTERN, as in "*stage 2".
#include "optimizer/suites.h"
#include "support/harness.h"

// Some tests run out of memory on purpose, which AddressSanitizer would take for a crash.
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1";
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

int main(int argc, char **argv)
{
    harness_start();
    if (argc > 1) {
        cmocka_set_test_filter(argv[1]);
    }
    int failures = run_step_tests();
    failures += run_nonfinite_tests();
    failures += run_master_weight_tests();
    failures += run_scenario_tests();
    failures += run_same_bits_tests();
    failures += run_resource_tests();
    if (test_ranks == 1) {
        failures += run_set_up_refusal_tests();
        failures += run_step_refusal_tests();
    } else {
        failures += run_mismatch_tests();
    }
    return harness_finish(failures);
}

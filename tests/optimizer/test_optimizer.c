// test_optimizer [PATTERN]: small cases whose results can be worked out by hand, and refusals.
#include "optimizer/suites.h"
#include "support/harness.h"

// Some tests run out of memory on purpose, which AddressSanitizer would take for a crash.
// NOLINTBEGIN(clang-diagnostic-reserved-identifier)
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1";
}
// NOLINTEND(clang-diagnostic-reserved-identifier)

int main(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    int failures = run_step_tests();
    failures += run_nonfinite_tests();
    failures += run_wrapper_tests();
    failures += run_resource_tests();
    if (test_ranks == 1) {
        failures += run_set_up_refusal_tests();
        failures += run_option_refusal_tests();
        failures += run_step_refusal_tests();
    } else {
        failures += run_mismatch_tests();
    }
    return harness_finish(failures);
}
